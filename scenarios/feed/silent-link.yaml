name: A link goes silent
about: >-
  No packet signals that a cable was pulled. The follower notices three missed heartbeats, tries once more,
  and reports the peer down within a minute. It emits feed:down once, however long the silence lasts.
nodes: [a, b]
steps:
  - partition: [[a], [b]] # the default mode drops packets and closes nothing
  - publish: {node: b, count: 5}
  - expect: {node: a, type: "feed:down", count: 0, for: 30s}
  - expect: {node: a, type: "feed:down", peer: b, count: 1, within: 30s}
  - wait: 1m

  - heal: all
  - expect: {node: a, from: b, kind: status, count: 5, within: 60s}
  - expect: {node: a, from: a, type: "feed:*", peer: b, sequence: ["feed:down", "feed:up"]}
