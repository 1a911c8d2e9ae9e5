name: commit batch in parts
seed: 16
nodes: [a]
steps:
  - audit: {node: a, count: 2, crash: true}
