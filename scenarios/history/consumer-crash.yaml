name: A consumer crashes in the middle of its work
about: >-
  A consumer commits its cursor, its state and its publishes together. The crash discards the event that it was
  handling, and the next boot handles that event again, so ten events are counted exactly ten times.
defaults: {events: {history: true}}
nodes:
  a: {consumers: {counter: {kind: status, takes: 1s}}}
  b:
steps:
  - publish: {node: b, count: 10}
  - wait: 4.5s
  - restart: {node: a, crash: true}

  - expect: {node: a, from: a, summary: counter has counted 10, within: 30s}
  - expect: {node: a, from: a, type: consumed, count: 10, for: 10s}
