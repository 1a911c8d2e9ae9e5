name: report gap after every restart
seed: 9
network: {latency: 1ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
  b:
    events: {ringSize: 1, history: true}
    agents:
      coder:
        steps: 3
        subscriptions: [{kinds: [agent], delivery: wake, maxPerHour: 1, nodes: [a, b]}]
      tester:
        steps: 3
        subscriptions: [{kinds: ["*"], delivery: wake, maxPerHour: 1, nodes: [a, b]}]
    workflows:
      release: {steps: [{sleep: 10s}]}
      review: {steps: [{userTask: Sign off}, {sleep: 10s}]}
steps:
  - crash: b
