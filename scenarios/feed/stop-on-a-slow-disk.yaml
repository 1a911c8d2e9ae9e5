name: A clean stop on a slow disk
about: A stop waits longer while a cursor is unsaved, so that the next boot repeats nothing.
nodes: {a: {}, b: {peers: []}}
steps:
  - wait: 2s
  - diskFault: {node: a, latency: 2s}
  - publish: b
  - wait: 600ms # the first cursor's commit is in progress
  - publish: b
  - wait: 100ms
  - restart: a
  - expect: {node: a, from: b, kind: status, count: 2, for: 10s}
