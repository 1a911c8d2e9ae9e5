name: A peer's events have another rootId
about: >-
  A forward sends its root along, but AgentX 0.50 ignores it, so the chain breaks there. Upgrading the peer
  fixes it.
nodes:
  a:
  b: {version: agentx-0.50, agents: {coder: {}}}
steps:
  - send: {node: a, peer: b, agent: coder, as: before}
  - expect: {node: b, type: "task:completed", within: 5s}
  - expect: {node: b, root: before, count: 0}

  - upgrade: {node: b, to: agentx-0.54}
  - send: {node: a, peer: b, agent: coder, as: after}
  - expect: {node: b, root: after, kind: agent, sequence: ["task:started", "task:completed"], within: 5s}
