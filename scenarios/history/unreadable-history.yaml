name: A peer cannot read its history
about: >-
  The events that a follower needs are only on a disk that cannot be read. The peer keeps the stream open with
  heartbeats, and sends them once the disk works again.
nodes:
  a:
  b: {events: {history: true, ringSize: 2}, peers: []}
steps:
  - cut: {from: a, to: b, mode: reset}
  - publish: {node: b, count: 5}
  - wait: 1s
  - diskFault: {node: b, ioError: true}
  - heal: {from: a, to: b}
  - expect: {node: a, type: "feed:up", within: 5s}
  - expect: {node: a, from: b, kind: status, count: 0, for: 55s}
  - expect: {node: a, log: peer b up, count: 2}
  - request: {node: a, path: /metrics, answer: 'feedmesh_reconnects_total{peer="b"} 2.0'}
  - heal: all
  - expect: {node: a, from: b, kind: status, count: 5, within: 5s}
