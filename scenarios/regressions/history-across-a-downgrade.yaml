name: A node with a history runs AgentX for a while
about: >-
  Its follower has no cursor while it runs AgentX. After the upgrade, the follower must not get the events that
  were stored before the downgrade again.
defaults: {events: {history: true}}
nodes: [a, b]
steps:
  - publish: {node: b, summary: before the downgrade}
  - wait: 1s
  - upgrade: {node: b, to: agentx-0.55}
  - wait: 30s
  - upgrade: {node: b}
  - publish: {node: b, summary: after the upgrade}

  - expect: {node: a, summary: after the upgrade, within: 60s}
  - expect: {node: a, summary: before the downgrade, count: 1}
