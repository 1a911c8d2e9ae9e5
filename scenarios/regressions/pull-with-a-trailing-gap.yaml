name: A pull whose gap follows its last event
about: >-
  A boot with no history loses the newest match. The first pull reports that gap, so the second one must not.
nodes:
  a: {events: {history: true}, agents: {coder: {subscriptions: [{kinds: [status]}]}}}
steps:
  - publish: a
  - upgrade: {node: a, to: agentx-0.50}
  - publish: a
  - upgrade: {node: a}
  - pull: {node: a, agent: coder}
  - pull: {node: a, agent: coder}
