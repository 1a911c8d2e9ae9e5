name: A reload does not wait behind queued deliveries
about: >-
  While I/O errors block its history, a node queues the events about its peers. However many are queued, it
  applies each reload and responds to it, and it dispatches all of them once the disk has recovered.
nodes:
  a: {events: {history: true}}
  b: {peers: []}
steps:
  - diskFault: {node: a, ioError: true}
  - publish: b
  - wait: 1s
  - repeat:
      times: 35
      steps:
        - configure: {node: a, set: {peers: []}}
        - configure: {node: a, set: {peers: [b]}}
  - heal: all
  - expect: {node: a, kind: status, count: 1, within: 5s}
  - expect: {node: a, type: removed, count: 35}
  - expect: {node: a, type: added, count: 35}

  # A flapping link fills the queue, so the follower that the reload stops is blocked on it.
  - diskFault: {node: a, ioError: true}
  - repeat:
      times: 40
      steps:
        - cut: {from: a, to: b, mode: reset}
        - wait: 2s
        - heal: {from: a, to: b}
        - wait: 20s
  - configure: {node: a, set: {peers: []}}
  - heal: all
  - expect: {node: a, type: removed, count: 36, within: 6s}
