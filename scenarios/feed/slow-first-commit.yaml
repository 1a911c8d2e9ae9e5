name: First contact on a slow disk
about: >-
  A follower delivers nothing until its first position is durable. The peer has answered by then, so a slow commit
  does not exceed the response timeout.
nodes: {a: {peers: []}, b: {peers: []}}
steps:
  - publish: b
  - diskFault: {node: a, latency: 15s}
  - configure: {node: a, set: {peers: [b]}}
  - expect: {node: a, from: b, count: 0, for: 28s}
  - heal: all
  - expect: {node: a, from: b, kind: status, count: 1, within: 60s}
  - expect: {node: a, type: "feed:down", count: 0}
