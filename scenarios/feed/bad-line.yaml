name: A slow line that keeps breaking
about: >-
  Bytes come late, a few at a time, and each connection breaks in the middle of a frame. Every frame
  carries a cursor, so each attempt goes on after the last whole one.
nodes: [a, b]
steps:
  - degrade: {from: a, to: b, latency: 50ms..200ms, bandwidth: 20000, slice: 37, breakAfter: 3000}
  - publish: {node: b, count: 30}
  - expect: {node: a, from: b, kind: status, count: 30, within: 60s}
  - expect: {node: a, type: "feed:gap", count: 0}
