name: A slow disk slows the feed
about: >-
  While a commit is in progress, a follower reads ahead by a bounded number of reads, and then stops reading. That
  wait is no fault of the peer, so it does not count against the idle timeout.
nodes:
  a: {events: {history: true}, mesh: {feed: {skipTypes: [system.boot, system.migration]}}}
  b: {peers: []}
steps:
  - diskFault: {node: a, latency: 60s}
  - publish: {node: a, background: true}
  - wait: 1s
  - publish: {node: b, count: 40, every: 100ms}
  - wait: 1s
  # Reading stops at 8 messages in the bus's inbox. One of them is the node's own request for a commit.
  - request: {node: a, path: /metrics, answer: 'feedmesh_peer_events_total{peer="b"} 7.0'}
  - wait: 50s
  - heal: all
  - expect: {node: a, from: b, kind: status, count: 40, within: 70s}
  - request: {node: a, path: /metrics, answer: 'feedmesh_reconnects_total{peer="b"} 0.0'}
