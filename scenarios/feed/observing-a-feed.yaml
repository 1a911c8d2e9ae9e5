name: What an operator sees of a feed
about: The log has one line for each change of a feed, and /metrics counts its events, gaps and reconnects.
defaults:
  mesh: {feed: {skipTypes: [system.boot, system.migration]}}
nodes: {a: {}, b: {peers: []}}
steps:
  - publish: {node: b, count: 3}
  - wait: 1s
  - injectFrame: {from: a, to: b, frame: malformed}
  - expect: {node: a, log: "peer b gap", count: 1, within: 1s}
  - request: {node: a, path: /metrics, answer: 'feedmesh_peer_events_total{peer="b"} 3.0'}
  - request: {node: a, path: /metrics, answer: 'feedmesh_malformed_frames_total{peer="b"} 1.0'}
  - request: {node: a, path: /metrics, answer: 'feedmesh_peer_last_heard_timestamp_seconds{peer="b"} 1.89'}

  # A stream that was stable is reopened at once. Later attempts back off: 0.5 s, 1 s, 2 s and 4 s, less jitter.
  - wait: 20s
  - cut: {from: a, to: b, mode: reset}
  - wait: 100ms
  - request: {node: a, path: /metrics, answer: 'feedmesh_reconnects_total{peer="b"} 1.0'}
  - wait: 700ms
  - request: {node: a, path: /metrics, answer: 'feedmesh_reconnects_total{peer="b"} 2.0'}
  - wait: 9s
  - request: {node: a, path: /metrics, answer: 'feedmesh_reconnects_total{peer="b"} 5.0'}
  - expect: {node: a, log: "peer b down", count: 1}
  - wait: 2m
  - heal: all
  - expect: {node: a, log: "peer b up", count: 2, within: 30s}
  # The run starts at 1.893456e9 s, so each of these matches a period of 100 s.
  - request: {node: a, path: /metrics, answer: 'feedmesh_peer_last_heard_timestamp_seconds{peer="b"} 1.8934561'}
  - wait: 100s
  - request: {node: a, path: /metrics, answer: 'feedmesh_peer_last_heard_timestamp_seconds{peer="b"} 1.8934562'}
  - request: {node: a, path: /metrics, answer: 'feedmesh_peer_up{peer="b"} 1.0'}
  - request: {node: a, path: /mesh, answer: [{feed: {state: up, reason: null, lastEvent: "2030"}}]}

  - proxy: {from: a, to: b, token: wrong}
  - expect: {node: a, type: "feed:down", summary: "401", within: 60s}
  - request: {node: a, path: /mesh, answer: [{feed: {state: down, reason: "401"}}]}
  - heal: all
  - expect: {node: a, type: "feed:up", count: 2, within: 60s}
  - proxy: {from: a, to: b, buffer: 65536, path: /events}
  - expect: {node: a, type: "feed:down", summary: a proxy may be holding it back, within: 60s}
  - heal: all
  - expect: {node: a, type: "feed:up", count: 3, within: 60s}
  - proxy: {from: a, to: b, status: 200, path: /events}
  - expect: {node: a, type: "feed:down", summary: a proxy may be in its place, within: 60s}
  - heal: all
  - expect: {node: a, type: "feed:up", count: 4, within: 60s}
  - cut: {from: a, to: b}
  - expect: {node: a, type: "feed:down", summary: no answer within 10s, within: 60s}
