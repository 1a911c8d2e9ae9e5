name: One root over three nodes
about: >-
  A task is handed to b, which lacks the agent and hands it to c. Each hop publishes a forward first, and
  the next hop's events name it as their parent, so the whole chain shares one root.
nodes:
  a:
  b:
  c: {agents: {coder: {takes: 2s}}}
steps:
  - send: {node: a, peer: b, agent: coder, as: job}
  - expect: {node: b, from: b, type: forward, peer: c, parent: job, count: 1, within: 2s}
  - expect: {node: c, root: job, kind: agent, sequence: ["task:started", "task:completed"], within: 5s}
  # The feed delivers the whole chain's events to the first node.
  - expect: {node: a, root: job, type: forward, count: 2, within: 2s}
  - expect: {node: a, root: job, kind: agent, count: 2, within: 2s}
