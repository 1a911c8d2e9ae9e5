name: disable live delivery
seed: 9
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
  b:
    agents: {tester: {subscriptions: [{kinds: ["*"], delivery: wake, maxPerHour: 1, nodes: [a, b]}]}}
steps: []
