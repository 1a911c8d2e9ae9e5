name: count skipped wake toward limit
seed: 96
network: {split: true}
limits: {pageEvents: 8, sendBytes: 1500}
nodes:
  a:
  b:
    agents:
      coder: {steps: 2}
      tester: {subscriptions: [{kinds: [agent], nodes: [b], delivery: wake, maxPerHour: 4}]}
steps:
  - send: {node: a, agent: coder}
  - wait: 1s
  - send: {node: b, agent: coder}
