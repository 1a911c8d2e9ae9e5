name: The name of a peer that has not answered yet
about: A listed peer's name is reserved for it until it names itself, so another peer cannot take that name first.
nodes:
  a: {peers: []}
  b: {peers: []}
  c: {peers: []}
steps:
  - stop: b
  - restart: {node: c, set: {node: {name: b}}}
  - configure: {node: a, set: {peers: [b, c]}}
  - expect: {node: a, log: "peer c down: it is named b, like peer b", within: 5s}
  - restart: {node: c, set: {node: {name: c}}}
  - expect: {node: a, log: peer c up, count: 1, within: 30s}

  # A peer that is removed and added again is logged again.
  - configure: {node: a, set: {peers: [b]}}
  - wait: 1s
  - configure: {node: a, set: {peers: [b, c]}}
  - expect: {node: a, log: peer c up, count: 2, within: 5s}
