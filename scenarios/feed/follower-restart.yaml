name: A follower restarts
about: >-
  Cursors are saved on disk. A node that stops and starts again goes on exactly where it was: nothing is
  repeated and nothing is lost.
nodes: [a, b]
steps:
  - publish: {node: b, count: 3, summary: seen before}
  - expect: {node: a, summary: seen before, count: 3, within: 1s}
  - stop: a
  - publish: {node: b, count: 200, summary: sent meanwhile}
  - wait: 10s
  - start: a

  - expect: {node: a, summary: sent meanwhile, count: 200, within: 5s}
  - expect: {node: a, summary: seen before, count: 3}
  - expect: {node: a, from: a, type: "feed:gap", count: 0}
