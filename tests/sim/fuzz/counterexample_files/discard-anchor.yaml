name: discard anchor
seed: 48
network: {split: true}
nodes:
  a:
  b:
    version: agentx-0.55
    events: {ringSize: 1}
    agents:
      coder: {subscriptions: [{kinds: ["*"], delivery: wake, maxPerHour: 1, nodes: [a, b, c, d]}]}
      tester:
        subscriptions: [{kinds: [announce], delivery: wake, maxPerHour: 4, nodes: [a, b, c, d]}]
  c:
    version: agentx-0.55
    events: {ringSize: 20}
    agents:
      coder:
        subscriptions: [{kinds: [announce], delivery: wake, maxPerHour: 1, nodes: [a, b, c, d]}]
      tester: {steps: 3, subscriptions: [{kinds: [status, announce], delivery: wake, maxPerHour: 4}]}
steps:
  - wait: 1m5s
  - restart: {node: a, crash: true}
  - wait: 2s
  - restart: a
