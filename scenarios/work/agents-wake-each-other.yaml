name: Two agents subscribe to each other
about: >-
  Each agent is woken when the other finishes, which could go on for ever. It stops after one round,
  because a woken turn keeps its root, and no agent is woken by a root that it took part in.
nodes:
  a:
    agents:
      writer:
        subscriptions: [{kinds: ["task:completed"], agents: [reviewer], nodes: [b], delivery: wake}]
  b:
    agents:
      reviewer:
        subscriptions: [{kinds: ["task:completed"], agents: [writer], nodes: [a], delivery: wake}]
steps:
  - send: {node: a, agent: writer, as: draft}
  - expect: {node: b, agent: reviewer, type: "task:completed", root: draft, count: 1, within: 10s}
  - expect: {node: all, type: "task:started", count: 2, for: 30s}
