name: invent events
seed: 1
nodes: [a, b]
steps: []
