name: rewind consumer at boot
seed: 9
network: {latency: 1ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a: {events: {history: {}}, consumers: {counter: {}}}
steps:
  - publish: a
  - wait: 1m5s
  - restart: {node: a, crash: true}
