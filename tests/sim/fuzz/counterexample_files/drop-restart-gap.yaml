name: drop restart gap
seed: 35
network: {latency: 20ms..200ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
  b: {peers: [], events: {ringSize: 1}}
steps:
  - deleteData: b
