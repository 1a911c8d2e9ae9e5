name: report gap in every recent page
seed: 1
nodes:
  a:
  b: {version: agentx-0.55}
steps: []
