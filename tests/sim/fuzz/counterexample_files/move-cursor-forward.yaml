name: move cursor forward
seed: 58
network: {latency: 1ms, split: true}
limits: {backlogBytes: 1048576}
nodes: [a, b]
steps:
  - publish: {node: b, count: 6}
  - configure: {node: b, set: {auth: {token: another}}}
  - message: {node: b, agent: coder}
  - configure: {node: b, set: {auth: {token: hush-hush-token}}}
