name: A peer is rolled back
about: >-
  The peer goes down, and comes back without a feed. The open feed:down stays open, since no events come,
  and is closed when the feed returns.
defaults:
  mesh: {feed: {oldPeerRetry: 1m}}
nodes: [a, b]
steps:
  - upgrade: {node: b, to: agentx-0.54}
  - expect: {node: a, log: peer b not followed, within: 60s}
  - expect: {node: a, from: a, type: "feed:*", sequence: ["feed:down"], for: 70s}

  - upgrade: {node: b, to: feedmesh}
  - expect: {node: a, from: a, type: "feed:*", sequence: ["feed:down", "feed:up", "feed:gap"], within: 2m}
