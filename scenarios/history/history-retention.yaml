name: Away for longer than the retention
about: >-
  A history is bounded too. Events that expired before the follower returned are reported as one gap, and the
  rest arrive.
defaults: {events: {history: {retention: 5m}, ringSize: 2}}
nodes: [a, b]
steps:
  - stop: a
  - publish: {node: b, count: 5, summary: expired}
  - wait: 6m
  - publish: {node: b, count: 5, summary: retained}
  - start: a

  - expect: {node: a, summary: retained, count: 5, within: 60s}
  - expect: {node: a, summary: expired, count: 0}
  - expect: {node: a, from: a, type: "feed:gap", count: 1}
