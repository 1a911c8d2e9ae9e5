name: A proxy holds back small writes
about: >-
  Behind a buffering proxy a stream opens and then stays empty. The follower does not take that for a quiet
  peer: it reports the peer down, names the likely cause, and loses nothing.
nodes: [a, b]
steps:
  - proxy: {from: a, to: b, buffer: 65536, path: /events}
  - publish: {node: b, count: 3}
  - expect: {node: a, from: a, type: "feed:down", within: 60s}
  - heal: all
  - expect: {node: a, from: b, kind: status, count: 3, within: 60s}
