name: Expired events after a peer's data is deleted
about: >-
  The follower's cursor names a boot that the peer no longer knows, so it gets a gap. The events of the new boot
  have expired from the history, but the ring still has them, so they follow that gap.
nodes:
  a:
  b: {events: {history: {retention: 40s}}, peers: []}
steps:
  - stop: a
  - deleteData: b
  - publish: {node: b, count: 2}
  - wait: 2m
  - start: a

  - expect: {node: a, from: b, kind: status, count: 2, within: 60s}
  - expect: {node: a, type: "feed:gap", count: 1}
