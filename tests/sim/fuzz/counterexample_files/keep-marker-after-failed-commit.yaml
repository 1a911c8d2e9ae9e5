name: keep marker after failed commit
seed: 29
network: {split: true}
limits: {pageEvents: 8, sendBytes: 1500, backlogBytes: 1048576}
nodes:
  a: {events: {ringSize: 101, history: true}, consumers: {counter: {}}}
steps:
  - diskFault: {node: a, full: true}
  - announce: a
  - restart: a
