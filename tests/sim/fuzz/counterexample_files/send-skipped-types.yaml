name: send skipped types
seed: 9
network: {split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
  b:
    agents:
      tester:
        steps: 3
        subscriptions: [{kinds: ["*"], delivery: wake, maxPerHour: 1, nodes: [a, b]}]
steps: []
