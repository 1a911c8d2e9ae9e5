name: start remote consumer at newest event
seed: 1
nodes:
  a: {events: {history: true}}
steps:
  - startReader: {node: a, consumer: fuzzed-consumer-1}
