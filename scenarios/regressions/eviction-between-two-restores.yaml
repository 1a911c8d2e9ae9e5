name: An eviction between two restored backups
about: >-
  The follower gets three gaps, each with its own cause: a restore, the expired events of the next boot, and a
  second restore.
nodes:
  a:
  b: {events: {ringSize: 2, history: {retention: 40s}}, peers: []}
steps:
  - backup: b
  - publish: b
  - wait: 2s
  - stop: a
  - restore: b
  - publish: {node: b, count: 5}
  - wait: 30s
  - publish: b
  - wait: 25s
  - backup: b
  - restore: b
  - start: a

  - expect: {node: a, type: "feed:gap", count: 3, within: 60s}
