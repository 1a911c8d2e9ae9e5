name: A lagging reader continues from the history
about: >-
  On a node with a history, a reader whose backlog is too large stays connected and reads the rest from disk. While
  the disk cannot be read, it waits.
limits: {backlogBytes: 20000, sendBytes: 20000}
nodes:
  a: {events: {history: true, ringSize: 5}}
steps:
  - publish: a
  - startReader: {node: a, stall: 20s, cursor: start}
  - startReader: {node: a, stall: 20s, websocket: true}
  - repeat: {times: 5, steps: [publish: {node: a, count: 400}, wait: 1s]}
  - diskFault: {node: a, ioError: true}
  - wait: 25s
  - heal: all
  - wait: 10s
  - request: {node: a, path: /metrics, answer: "feedmesh_readers_cut_off_total 0.0"}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 2.0"}
  - request: {node: a, path: /metrics, answer: "feedmesh_backlog_bytes 0.0"}
  - publish: a
