name: emit down on every failure
seed: 1
nodes: [a, b]
steps:
  - restart: a
