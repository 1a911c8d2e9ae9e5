name: reverse batches
seed: 9
nodes: [a, b]
steps: []
