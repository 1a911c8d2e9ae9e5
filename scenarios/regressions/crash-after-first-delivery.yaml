name: The first cursor is durable before any event is delivered
about: >-
  a crashes just after the first events of b arrive, and b restarts meanwhile. Only the saved cursor tells a that b
  is another process now, so a follower that delivered before saving it would lose b's last events with no gap.
nodes:
  a: {peers: []}
  b: {peers: []}
steps:
  - diskFault: {node: a, latency: 700ms}
  - publish: b
  - configure: {node: a, set: {peers: [b]}}
  - expect: {node: a, from: b, kind: status, count: 1, within: 5s}
  - crash: a
  - publish: {node: b, count: 3}
  - restart: b
  - start: a
  - expect: {node: a, type: "feed:gap", peer: b, count: 1, within: 10s}
