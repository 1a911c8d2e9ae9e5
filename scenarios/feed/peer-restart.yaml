name: A peer restarts
about: >-
  The ring lives in memory, so a restart empties it. A cursor names the boot that it came from: the follower
  learns of the restart, emits feed:gap once, and goes on with the new boot's events.
nodes: [a, b]
steps:
  - cut: {from: a, to: b, mode: reset}
  - publish: {node: b, count: 3, summary: lost with the ring}
  - restart: b
  - publish: {node: b, count: 2, summary: after the restart}
  - heal: all

  - expect: {node: a, summary: after the restart, count: 2, within: 60s}
  - expect: {node: a, summary: lost with the ring, count: 0}
  - expect: {node: a, from: a, type: "feed:*", sequence: ["feed:down", "feed:up", "feed:gap"], for: 1m}
