name: Quiet is not down
about: A peer with no events sends a heartbeat every 15 seconds, and nobody reports anything.
nodes: [a, b, c]
steps:
  - expect: {node: all, type: "feed:*", count: 0, for: 5m}
  - publish: b
  - expect: {node: all, from: b, kind: status, count: 1, within: 1s}
