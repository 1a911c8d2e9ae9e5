name: A new peer on a full disk
about: >-
  A node stores that it follows a peer before it contacts it. So on a full disk it waits, and says so. The peers
  that it already follows are not affected.
defaults: {peers: []}
nodes: {a: {peers: [b]}, b: {}, c: {}}
steps:
  - diskFault: {node: a, full: true}
  - configure: {node: a, set: {peers: [b, c]}}
  - publish: all
  - expect: {node: a, from: c, count: 0, for: 5s}
  - expect: {node: a, from: b, kind: status, count: 1}
  - expect: {node: a, log: is new, count: 1}
  - heal: all
  - expect: {node: a, from: c, kind: status, count: 1, within: 2s}
