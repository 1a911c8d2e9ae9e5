name: A cut in one direction
about: >-
  Each follower opens its own connection, so a mesh is made of one-way links. If a cannot reach b, a loses b's
  events, while b goes on receiving a's events, including a report that b is down.
nodes: [a, b]
steps:
  - cut: {from: a, to: b, mode: reset}
  - publish: {node: all, count: 2}
  - expect: {node: b, from: a, kind: status, count: 2, within: 1s}
  - expect: {node: b, from: a, type: "feed:down", peer: b, within: 5s}
  - expect: {node: a, from: b, kind: status, count: 0, for: 10s}

  - heal: {from: a, to: b}
  - expect: {node: a, from: b, kind: status, count: 2, within: 60s}
  - expect: {node: b, from: b, type: "feed:*", count: 0}
