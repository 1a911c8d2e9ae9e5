name: One batch fills the budget of all backlogs
about: >-
  Once the pages of one batch exceed the budget, the node encodes no more of it. The remaining readers with a
  match are disconnected too. They resume from the ring, and miss nothing.
limits: {totalBacklogBytes: 1000}
nodes: [a]
steps:
  - startReader: {node: a, kind: status}
  - startReader: {node: a, kind: vote}
  - request:
      node: a
      path: /events/publish
      body:
        events: [&status {kind: status, type: status, summary: large}, *status, *status, *status, *status, {kind: vote, type: vote, summary: small}]
  - request: {node: a, path: /metrics, answer: "feedmesh_readers_cut_off_total 2.0"}
