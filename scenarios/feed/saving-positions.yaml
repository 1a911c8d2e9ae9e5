name: When a follower writes its position
about: >-
  A follower writes its position only after it has delivered something, so a quiet feed leaves the disk idle. A
  failed write is retried, and logged once for each outage of the disk.
nodes: {a: {}, b: {peers: []}}
steps:
  - publish: b
  - wait: 2s
  - diskFault: {node: a, full: true}
  - publish: {node: b, kind: agent, type: "task:step"} # followers skip it, so only a heartbeat passes it
  - wait: 20s
  - request: {node: a, path: /metrics, answer: "feedmesh_store_failed_writes_total 0.0"}
  - publish: b
  - wait: 5s
  - expect: {node: a, log: "cannot save the feed's cursors", count: 1}
  - heal: all
  - wait: 2s
  - diskFault: {node: a, full: true}
  - publish: b
  - expect: {node: a, log: "cannot save the feed's cursors", count: 2, within: 2s}
  - heal: all
  - wait: 2s
  - restart: {node: a, crash: true}
  - expect: {node: a, from: b, kind: status, count: 3, for: 5s}
