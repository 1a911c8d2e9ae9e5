name: drop peer data
seed: 1
nodes: [a, b]
steps: []
