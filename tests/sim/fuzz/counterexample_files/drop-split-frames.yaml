name: drop split frames
seed: 1
network: {split: true}
nodes: [a, b]
steps: []
