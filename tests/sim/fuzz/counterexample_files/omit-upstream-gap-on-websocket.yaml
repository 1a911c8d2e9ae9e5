name: omit upstream gap on websocket
seed: 62
nodes: [a, b]
steps:
  - restart: a
  - startReader: {node: b, websocket: true}
