name: ignore last event id
seed: 58
network: {latency: 1ms, split: true}
limits: {backlogBytes: 1048576}
nodes: [b]
steps:
  - startReader: {node: b, cursor: boot, reconnect: 1s}
