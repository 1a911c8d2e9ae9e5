name: A busy neighbour costs nothing
about: >-
  A node's ring also takes in its peers' events. Its own are kept apart as well, and followers read those,
  so a flood from a third node pushes out nothing that a follower is waiting for.
defaults:
  events: {ringSize: 10}
nodes:
  a: {peers: [b]}
  b: {peers: [c]}
  c: {peers: []}
steps:
  - cut: {from: a, to: b, mode: reset}
  - publish: {node: b, count: 3}
  - publish: {node: c, count: 100}
  - expect: {node: b, from: c, kind: status, count: 100, within: 2s} # ten times b's ring

  - heal: all
  - expect: {node: a, from: b, kind: status, count: 3, within: 60s}
  - expect: {node: a, type: "feed:gap", count: 0}
