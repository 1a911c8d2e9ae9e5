name: treat idle stream as outage
seed: 9
network: {latency: 1ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes: [a, b]
steps:
  - wait: 1m
