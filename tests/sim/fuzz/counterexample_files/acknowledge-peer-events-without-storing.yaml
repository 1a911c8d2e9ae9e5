name: acknowledge peer events without storing
seed: 9
network: {split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
  b: {events: {ringSize: 1, history: true}}
steps: []
