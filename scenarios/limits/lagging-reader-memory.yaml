name: Nothing is queued for a lagging reader
about: When a stalled reader falls back to the history, the node frees the pages that it had queued for it.
limits: {backlogBytes: 20000, sendBytes: 20000}
nodes:
  a: {events: {history: true}}
steps:
  - startReader: {node: a, stall: 20s, cursor: start}
  - publish: {node: a, count: 2000}
  - wait: 1s
  - request: {node: a, path: /metrics, answer: "feedmesh_backlog_bytes 0.0"}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 1.0"}
