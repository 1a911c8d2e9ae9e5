name: drop unknown gap
seed: 99
network: {split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
  c: {version: agentx-0.55}
steps:
  - upgrade: {node: c}
  - upgrade: {node: c, to: agentx-0.55}
