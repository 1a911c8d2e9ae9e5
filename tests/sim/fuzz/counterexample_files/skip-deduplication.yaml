name: skip deduplication
seed: 1
nodes:
  a:
  b: {version: agentx-0.55}
steps: []
