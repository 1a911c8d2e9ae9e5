name: store only first remote cursor
seed: 15
network: {split: true}
limits: {backlogBytes: 1048576}
nodes:
  b: {events: {history: {}}}
steps:
  - wait: 5s
  - startReader: {node: b, delay: 1s, consumer: fuzzed-consumer-3}
  - wait: 5s
  - restart: b
