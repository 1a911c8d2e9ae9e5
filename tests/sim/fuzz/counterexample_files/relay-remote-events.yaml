name: relay remote events
seed: 9
nodes: [a, b]
steps: []
