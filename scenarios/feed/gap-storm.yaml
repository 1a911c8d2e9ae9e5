name: A peer that sends only junk
about: >-
  After 30 gaps, each further one closes the stream, so the backoff limits their rate. A stable stream earns
  the allowance back.
nodes: {a: {}, b: {peers: []}}
steps:
  - repeat: {times: 29, steps: [injectFrame: {from: a, to: b, frame: malformed}, wait: 20ms]}
  - wait: 20s
  - injectFrame: {from: a, to: b, frame: malformed}
  - wait: 1s
  - request: {node: a, path: /metrics, answer: 'feedmesh_reconnects_total{peer="b"} 0.0'}
  - injectFrame: {from: a, to: b, frame: "event: gap\ndata: {\"reason\": \"evicted\"}"}
  - wait: 1s
  - request: {node: a, path: /metrics, answer: 'feedmesh_reconnects_total{peer="b"} 1.0'}
  - request: {node: a, path: /metrics, answer: 'feedmesh_gaps_total{peer="b",reason="evicted"} 1.0'}
  - expect: {node: a, type: "feed:gap", count: 31}
