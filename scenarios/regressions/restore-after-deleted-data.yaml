name: A consumer continues from a backup that is older than a deletion
about: >-
  The consumer starts from 0 on the empty disk. The restore then brings back the higher count of the backup.
seed: 1
nodes:
  a: {events: {history: true}}
  c: {events: {history: true}, consumers: {counter: {}}}
steps:
  - publish: {node: a, count: 2}
  - deleteData: a
  - backup: a
  - restore: a
  - backup: c
  - deleteData: c
  - wait: 1s
  - restore: c
