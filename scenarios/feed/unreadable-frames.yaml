name: A stream carries frames that cannot be read
about: >-
  A malformed frame becomes a gap, and the stream continues. An oversized frame ends the connection, and the
  follower resumes from its cursor.
network: {split: true}
nodes: [a, b]
steps:
  - injectFrame: {from: a, to: b, frame: malformed}
  - publish: b
  - expect: {node: a, type: "feed:gap", count: 1, within: 5s}
  - injectFrame: {from: a, to: b, frame: oversized}
  - publish: b
  - expect: {node: a, kind: status, count: 2, within: 30s}
  - expect: {node: a, type: "feed:gap", count: 1}
