name: omit gap on websocket
seed: 9
network: {latency: 1ms, split: true}
limits: {backlogBytes: 1048576}
nodes:
  a:
  b: {events: {ringSize: 2}}
steps:
  - startReader: {node: b, reconnect: 1s, websocket: true}
  - restart: a
