name: A restore and a lost data directory
about: >-
  A backup holds a's cursor as it was then, so after a restore the later events arrive again. With an empty data
  directory a starts anew, and reads all that b's ring retains.
nodes: [a, b]
steps:
  - publish: {node: b, count: 3}
  - wait: 2s
  - backup: a
  - publish: {node: b, count: 2}
  - wait: 2s
  - restore: a
    as: restored
  - expect: {node: a, from: b, kind: status, after: restored, count: 2, within: 5s}
  - deleteData: a
    as: emptied
  - expect: {node: a, from: b, kind: status, after: emptied, count: 5, within: 5s}
