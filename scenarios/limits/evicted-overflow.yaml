name: Evictions beyond every limit
about: A type that the ring cannot track by itself still gives a gap to a reader that has missed it.
limits: {evictedKeys: 1, evictedTypes: 1}
nodes:
  a: {events: {ringSize: 1}}
steps:
  - startReader: {node: a, kind: status, skip: filler, reconnect: 1s}
  - wait: 2s
  - publish: {node: a, type: missed}
  - publish: {node: a, kind: agent, type: filler}
  - wait: 4s
  - publish: {node: a, type: missed}
  - wait: 5s
