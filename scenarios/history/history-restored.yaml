name: A peer is restored from a backup
about: >-
  The follower's cursor is beyond the end of the restored history. It gets a gap and then the new events, and
  none of the old ones again.
defaults: {events: {history: true}}
nodes: [a, b]
steps:
  - publish: {node: b, count: 3, summary: in the backup}
  - backup: b
  - publish: {node: b, count: 3, summary: after the backup}
  - wait: 1s
  - restore: b
  - publish: {node: b, count: 2, summary: after the restore}

  - expect: {node: a, summary: after the restore, count: 2, within: 60s}
  - expect: {node: a, summary: in the backup, count: 3}
  - expect: {node: a, from: a, type: "feed:gap", count: 1}
