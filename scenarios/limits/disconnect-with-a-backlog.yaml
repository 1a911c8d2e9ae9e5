name: A reader disconnects with a backlog
about: The pages that were queued for a reader are released when its connection closes.
limits: {sendBytes: 20000}
nodes:
  a: {events: {ringSize: 5000}}
steps:
  - startReader: {node: a, stall: 40s, reconnect: 10s}
  - repeat: {times: 6, steps: [publish: {node: a, count: 300}, wait: 1s]}
  - wait: 5s
  - request: {node: a, path: /metrics, answer: 'feedmesh_budget_used_bytes{budget="streams"} 0.0'}
