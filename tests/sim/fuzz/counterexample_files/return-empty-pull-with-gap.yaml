name: return empty pull with gap
seed: 1
nodes:
  c: {agents: {tester: {}}}
steps:
  - pull: {node: c, agent: tester}
