name: leak error in summary
seed: 9
network: {split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
    agents:
      tester:
        fails: true
        subscriptions: [{kinds: ["*"], delivery: wake, maxPerHour: 1, nodes: [a, b]}]
steps: []
