name: Expired events that the ring still has
about: >-
  The follower has read all of the previous boot. The events of the new boot have expired from the history, but the
  ring still has them, so there is no gap.
nodes:
  a: {events: {history: true}}
  b: {events: {history: {retention: 40s}}, peers: []}
steps:
  - stop: a
  - restart: b
  - publish: {node: b, count: 2}
  - wait: 2m
  - start: a

  - expect: {node: a, from: b, kind: status, count: 2, within: 60s}
  - expect: {node: a, type: "feed:gap", count: 0}
