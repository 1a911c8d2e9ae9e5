name: A rejected cursor
about: >-
  A follower gives up its cursor, with a gap, only if the peer rejects it, accepts `start`, and rejects it
  again. A proxy that rejects every request for a while costs no gap.
defaults:
  mesh: {feed: {skipTypes: [system.boot, system.migration]}}
nodes: {a: {}, b: {peers: []}}
steps:
  - proxy: {from: a, to: b, status: 400, path: /events, times: 1}
  - wait: 20s
  - proxy: {from: a, to: b, status: 400, path: /events, times: 4}
  - wait: 20s
  - heal: all
  - expect: {node: a, type: "feed:gap", count: 0, for: 20s}

  - injectFrame: {from: a, to: b, frame: "id: nonsense\nevent: cursor\ndata"}
  - wait: 1s
  - proxy: {from: a, to: b, status: 502, path: /events, times: 1}
  - expect: {node: a, type: "feed:gap", count: 1, within: 10s}
  - request: {node: a, path: /metrics, answer: 'feedmesh_gaps_total{peer="b",reason="rejected"} 1.0'}
  - publish: b
  - expect: {node: a, from: b, kind: status, count: 1, within: 1s}
