name: emit gap for filtered events
seed: 35
network: {latency: 20ms..200ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
  c: {events: {ringSize: 8}}
steps:
  - publish: {node: c, count: 17, kind: agent, type: "task:step"}
  - cut: {from: a, to: c, mode: reset}
