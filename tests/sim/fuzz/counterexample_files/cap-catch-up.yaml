name: cap catch up
seed: 82
network: {latency: 20ms..200ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
    events: {ringSize: 12, history: true}
    agents:
      coder: {steps: 3, subscriptions: [{kinds: [agent]}]}
      tester: {fails: true, subscriptions: [{kinds: ["task:completed"]}]}
  b:
    version: agentx-0.55
    events: {ringSize: 20, history: true}
    agents:
      coder: {subscriptions: [{kinds: [announce]}]}
      tester: {fails: true, subscriptions: [{kinds: ["*"]}]}
steps:
  - proxy: {from: a, to: b, buffer: 4096, path: /health}
  - publish: {node: b, count: 18}
