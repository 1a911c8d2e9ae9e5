name: A node with a history runs AgentX, and returns on a full disk
about: >-
  The full disk erases the node's own record of the downgrade. Its follower kept its cursor while the node ran
  AgentX, so it does not get the older stored events again.
defaults: {events: {history: true}}
nodes: [a, b]
steps:
  - publish: {node: b, summary: before the downgrade}
  - wait: 1s
  - upgrade: {node: b, to: agentx-0.55}
  - wait: 30s
  - stop: a
  - diskFault: {node: b, full: true}
  - upgrade: {node: b}
  - crash: b
  - heal: all
  - start: all
  - publish: {node: b, summary: after the upgrade}

  - expect: {node: a, summary: after the upgrade, within: 60s}
  - expect: {node: a, summary: before the downgrade, count: 1}
