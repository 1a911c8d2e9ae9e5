name: ignore peer event ids
seed: 41
network: {latency: 20ms..200ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes: [a, c, d]
steps:
  - publish: {node: d, as: fuzzed-event-4}
  - wait: 1s
  - request: {node: a, path: "/events/recent?since={fuzzed-event-4}&limit=2"}
