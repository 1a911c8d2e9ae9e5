name: Both ends crash, and nothing is lost
about: >-
  With a history, an event is on disk before anyone sees it, and a follower stores a peer's events together with
  its cursor. So it gets every event once and in order, with no gap, however small the ring is.
defaults: {events: {history: true, ringSize: 10}}
nodes: [a, b]
steps:
  - publish: {node: b, count: 2, summary: before the crashes}
  - wait: 0.1s
  - crash: a
  - publish: {node: b, count: 25, summary: only on disk}
  - restart: {node: b, crash: true}
  - publish: {node: b, count: 2, summary: after the restart}
  - start: a

  - expect: {node: a, summary: after the restart, count: 2, within: 60s}
  - expect: {node: a, summary: only on disk, count: 25}
  - expect: {node: a, summary: before the crashes, count: 2}
  - expect: {node: a, type: "feed:gap", count: 0, for: 1m}
