name: A backup is restored while the clock is set back
about: >-
  The follower's cursor is from a boot that the backup lacks, and that seems newer than the restored boot. It must
  not get the backup's events again.
defaults: {events: {history: true}}
nodes: [a, b]
steps:
  - publish: {node: b, summary: in the backup}
  - backup: b
  - wait: 10s
  - restart: b
  - wait: 30s
  - skew: {node: b, by: -1h}
  - restore: b
  - publish: {node: b, summary: after the restore}

  - expect: {node: a, summary: after the restore, within: 60s}
  - expect: {node: a, summary: in the backup, count: 1}
