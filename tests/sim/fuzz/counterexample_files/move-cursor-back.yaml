name: move cursor back
seed: 9
network: {split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes: [a, b]
steps:
  - restart: a
