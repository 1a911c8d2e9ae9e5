name: Turning the feed off
about: >-
  With mesh.feed.enabled false a node follows nobody, but its peers can still follow it. It keeps its
  cursors, so when the feed is turned on again it catches up.
nodes: [a, b]
steps:
  - configure: {node: a, set: {mesh: {feed: {enabled: false}}}}
  - publish: {node: all, count: 2}
  - expect: {node: b, from: a, kind: status, count: 2, within: 1s}
  - expect: {node: a, from: b, kind: status, count: 0, for: 30s}

  - configure: {node: a, set: {mesh: {feed: {enabled: true}}}}
  - expect: {node: a, from: b, kind: status, count: 2, within: 5s}
  - expect: {node: a, type: "feed:*", count: 0}
