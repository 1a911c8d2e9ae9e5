name: Two peers with one name
about: A peer that takes the name of another, or of its follower, is reported down until it has its own again.
nodes: {a: {}, b: {peers: []}, c: {peers: []}}
steps:
  - restart: {node: c, set: {node: {name: b}}}
  - expect: {node: a, log: "it is named b, like peer b", within: 30s}
  - restart: {node: a}
  - expect: {node: a, log: "it is named b, like peer b", count: 2, within: 30s}
  - restart: {node: c, set: {node: {name: a}}}
  - expect: {node: a, log: "it is named a, like this node", within: 60s}
  - restart: {node: c, set: {node: {name: c}}, as: renamed}
  - expect: {node: a, type: "feed:up", peer: c, after: renamed, within: 60s}
  - request: {node: a, path: /metrics, answer: 'feedmesh_peer_up{peer="b"} 1.0'}
