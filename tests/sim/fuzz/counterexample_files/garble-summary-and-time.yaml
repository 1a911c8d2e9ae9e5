name: garble summary and time
seed: 1
nodes: [a, b]
steps: []
