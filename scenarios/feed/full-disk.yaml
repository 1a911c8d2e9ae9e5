name: The feed continues on a full disk
about: >-
  a refuses an audit write that it cannot store, but still receives b's events. It saves its cursor once the disk has
  space, so a later crash repeats nothing.
nodes: [a, b]
steps:
  - diskFault: {node: a, full: true}
  - audit: a
  - publish: {node: b, count: 3}
  - expect: {node: a, from: b, kind: status, count: 3, within: 1s}
  - expect: {node: a, log: "cannot save the feed's cursors", within: 2s}
  - expect: {node: a, from: a, type: skill.invoke, count: 0}
  - heal: all
  - wait: 2s
  - restart: {node: a, crash: true}
  - expect: {node: a, from: b, kind: status, count: 3, for: 5s}
