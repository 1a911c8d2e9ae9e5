name: An upstream gap does not reach a reader of local events
about: >-
  No reader's filter matches the node's feed:gap. Readers of all nodes' events get a gap, and readers of local events
  do not, although readers with the same matches otherwise share their pages.
nodes:
  a:
  b: {events: {ringSize: 2}, peers: []}
steps:
  - startReader: {node: a, kind: vote, origin: local}
  - startReader: {node: a, kind: vote}
  - cut: {from: a, to: b, mode: reset}
  - publish: {node: b, count: 5}
  - heal: all
  - expect: {node: a, type: "feed:gap", peer: b, count: 1, within: 10s}
  - publish: {node: a, kind: vote}
