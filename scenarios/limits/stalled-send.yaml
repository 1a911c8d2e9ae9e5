name: A stalled send holds memory
about: >-
  A replayed page is a copy, which only a disconnect frees. When such copies exceed the budget, readers whose sends
  have been stalled for a second are disconnected, until the copies fit in half of it.
limits: {totalBacklogBytes: 260000, sendBytes: 20000}
nodes:
  a: {events: {ringSize: 5000}}
steps:
  - publish: {node: a, kind: vote, count: 150}
  - publish: {node: a, count: 2000}
  - repeat: {times: 5, steps: [startReader: {node: a, kind: status, stall: 20s, cursor: start}]}
  - wait: 100ms
  - startReader: {node: a, kind: vote, cursor: start}
  - wait: 2s
  - request: {node: a, path: /metrics, answer: "feedmesh_readers_cut_off_total 0.0"}
  - startReader: {node: a, kind: vote, cursor: start}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers_cut_off_total 4.0"}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 3.0"}
  - wait: 30s
  - request: {node: a, path: /metrics, answer: 'feedmesh_budget_used_bytes{budget="streams"} 0.0'}
