name: When the state of wakes is written
about: >-
  The wake cursor is written only if it has moved, and only on a node with a history. A root that a full disk
  kept from being saved is saved at a clean stop.
defaults:
  peers: []
  agents:
    coder: {subscriptions: [{kinds: [announce], delivery: wake}]}
nodes:
  a: {events: {history: true}}
  b:
steps:
  - publish: a
  - wait: 11s
  - diskFault: {node: all, full: true}
  - publish: b
  - wait: 21s
  - request: {node: all, path: /metrics, answer: "feedmesh_store_failed_writes_total 0.0"}

  - announce: {node: b, by: coder, as: own}
  - wait: 1s
  - heal: all
  - restart: b
  - request: {node: b, path: /mesh/announce, body: {text: reply, rootId: "{own}"}}
  - expect: {node: b, type: "task:started", count: 0, for: 5s}
