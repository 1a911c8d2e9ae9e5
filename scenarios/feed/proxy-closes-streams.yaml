name: A proxy closes every stream
about: >-
  Many proxies end a response after a fixed time. A stream that was stable and then ended is no outage: the
  follower resumes at once and emits nothing.
nodes: [a, b]
steps:
  - wait: 20s
  - proxy: {from: a, to: b, closeAfter: 30s}
  - publish: {node: b, count: 25, every: 4s}
  - expect: {node: a, from: b, kind: status, count: 25, within: 5s}
  - expect: {node: a, type: "feed:*", count: 0}
