name: Stalled readers are disconnected
about: >-
  When all backlogs together exceed their budget, the reader with the largest is disconnected, and the
  others stay. It resumes from the ring, and misses nothing.
limits: {totalBacklogBytes: 200000, sendBytes: 20000}
nodes:
  a: {events: {ringSize: 5000}}
steps:
  - startReader: {node: a, stall: 40s}
  - startReader: {node: a, kind: announce}
  - repeat: {times: 5, steps: [publish: {node: a, count: 300}, wait: 1s]}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers_cut_off_total 0.0"}
  - repeat: {times: 4, steps: [publish: {node: a, count: 300}, wait: 1s]}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers_cut_off_total 1.0"}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 1.0"}
  - wait: 50s
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 2.0"}
  - request: {node: a, path: /metrics, answer: 'feedmesh_budget_used_bytes{budget="streams"} 0.0'}
