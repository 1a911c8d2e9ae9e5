name: omit eviction in digest
seed: 32
nodes:
  b:
    events: {ringSize: 1}
    agents:
      reporter: {builtin: echo, subscriptions: [{kinds: [status, announce], delivery: digest}]}
steps:
  - publish: {node: b, count: 2}
  - send: {node: b, agent: reporter}
