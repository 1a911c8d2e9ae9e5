name: Live events while stalled sends exceed the budget
about: >-
  Until the sends count as stalled, a live event disconnects the reader that it is queued for. Idle readers stay,
  since disconnecting them frees nothing. After a second, a live event disconnects the stalled readers instead.
limits: {totalBacklogBytes: 260000, sendBytes: 20000}
nodes:
  a: {events: {ringSize: 5000}}
steps:
  - publish: {node: a, count: 2000}
  - startReader: {node: a, kind: vote}
  - startReader: {node: a, kind: deploy}
  - repeat: {times: 6, steps: [startReader: {node: a, kind: status, stall: 20s, cursor: start}]}
  - wait: 100ms
  - publish: {node: a, kind: vote}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers_cut_off_total 1.0"}
  - wait: 2s
  - publish: {node: a, kind: deploy}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers_cut_off_total 5.0"}
  - wait: 30s
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 8.0"}
