name: treat old peer as down
seed: 5
nodes:
  a:
  b: {version: agentx-0.50}
steps: []
