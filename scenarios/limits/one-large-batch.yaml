name: One batch exceeds the readers' limits
about: >-
  A reader whose matches in one batch exceed the limit of its backlog is
  disconnected. It resumes from the ring, and misses nothing. An event that is larger than a send is still sent.
limits: {backlogBytes: 3000, sendBytes: 100}
nodes: [a]
steps:
  - startReader: {node: a, kind: status}
  - startReader: {node: a, kind: vote}
  - publish: {node: a, kind: vote}
  - publish: {node: a, count: 20}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers_cut_off_total 1.0"}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 1.0"}
  - wait: 5s
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 2.0"}
