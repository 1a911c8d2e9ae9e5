name: Catch-up after a partition
about: >-
  A follower keeps a cursor into its peer's ring. When a broken link comes back, it resumes from that
  cursor, so what it missed arrives late, in order and once.
nodes: [a, b]
steps:
  - publish: {node: b, summary: before}
  - expect: {node: a, from: b, kind: status, count: 1, within: 1s}

  - partition: {groups: [[a], [b]], mode: reset}
  - publish: {node: b, count: 5, summary: missed}
  - wait: 20s
  - expect: {node: a, kind: status, summary: missed, count: 0}

  - heal: all
  - expect: {node: a, kind: status, summary: missed, count: 5, within: 60s}
  # Nothing was lost, so there is no feed:gap.
  - expect: {node: a, from: a, type: "feed:*", peer: b, sequence: ["feed:down", "feed:up"]}
