name: Expired events at first contact
about: >-
  A follower asks an upgraded peer for `start`. The peer's events have expired from its history, but its ring still
  has them, so they arrive.
nodes:
  a:
  b: {version: agentx-0.50, events: {history: {retention: 40s}}, peers: []}
steps:
  - wait: 5s
  - upgrade: {node: b}
  - publish: {node: b, count: 2}

  - expect: {node: a, from: b, kind: status, count: 2, within: 11m}
