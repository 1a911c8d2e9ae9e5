name: A rolling upgrade from AgentX 0.50
about: >-
  Three nodes go from 0.50 to feedmesh, one at a time and by different paths. At each stage every node follows
  the peers that have a feed, and emits nothing about those that do not.
defaults:
  version: agentx-0.50
nodes: [a, b, c]
steps:
  - upgrade: {node: a, to: feedmesh}
  - expect: {node: a, log: not followed, count: 2, within: 5s}

  - upgrade: {node: b, to: agentx-0.54} # it has roots now, but still no feed
  - upgrade: {node: c, to: agentx-0.55}
  - announce: {node: all, text: halfway}
  - expect: {node: c, from: a, summary: halfway, within: 5s}
  - expect: {node: a, from: c, summary: halfway, within: 10m} # a looks at old peers every ten minutes
  - expect: {node: a, from: b, count: 0}

  - upgrade: {node: b, to: feedmesh}
  - upgrade: {node: c, to: feedmesh}
  - announce: {node: all, text: all done}
  - expect: {node: all, summary: all done, count: 3, within: 11m}
  - expect: {node: a, from: a, type: "feed:*", peer: b, count: 0, for: 30s}
