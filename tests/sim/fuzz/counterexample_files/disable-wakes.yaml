name: disable wakes
seed: 1
nodes:
  a:
    agents: {tester: {subscriptions: [{kinds: ["*"], delivery: wake, maxPerHour: 1, nodes: [a, b]}]}}
steps: []
