name: A late first contact with AgentX
about: >-
  AgentX cannot say what it evicted before first contact. If an outage or a crash delayed that contact, the follower
  reports a gap, unless the peer's ring is empty.
nodes:
  a: {peers: []}
  quiet: {version: agentx-0.55, peers: []}
  busy: {version: agentx-0.55, peers: []}
  third: {version: agentx-0.55, peers: []}
steps:
  - publish: busy
  - publish: third
  - partition: {groups: [[a], [quiet, busy]], mode: reset}
  - configure: {node: a, set: {peers: [quiet, busy]}}
  - expect: {node: a, type: "feed:down", count: 2, within: 5s}
  - heal: all
  - expect: {node: a, type: "feed:up", count: 2, within: 5s}
  - wait: 1s
  - expect: {node: a, type: "feed:gap", peer: busy, count: 1}
  - expect: {node: a, type: "feed:gap", peer: quiet, count: 0}

  - cut: {from: a, to: third}
  - configure: {node: a, set: {peers: [quiet, busy, third]}}
  - wait: 1s
  - crash: a
  - heal: all
  - start: a
  - expect: {node: a, type: "feed:gap", peer: third, count: 1, within: 5s}
