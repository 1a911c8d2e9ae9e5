name: disable heartbeats
seed: 1
nodes: [a, b]
steps: []
