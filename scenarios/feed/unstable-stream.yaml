name: A short stream does not reset the backoff
about: >-
  Only a stream that stays open for a heartbeat interval resets the backoff. This one breaks after a second, so the
  delays keep doubling from 0.5 s, and six attempts fit in 40 s.
defaults:
  mesh: {feed: {backoffMax: 30s}}
nodes: {a: {}, b: {peers: []}}
steps:
  - cut: {from: a, to: b, mode: reset}
  - wait: 40s
  - request: {node: a, path: /metrics, answer: 'feedmesh_reconnects_total{peer="b"} 6.0'}
  - expect: {node: a, type: "feed:down", summary: refused, count: 1}
