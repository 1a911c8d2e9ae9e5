name: Health probes
about: >-
  Apart from the feed, each node reads its peers' agent cards. That is how it knows who has which agent, and
  where recovered, lost and skills-changed come from. A reload emits added and removed.
defaults:
  mesh: {healthCheck: {interval: 10s, timeout: 5s}}
nodes:
  a: {peers: [b]}
  b: {peers: []}
  c: {peers: []}
steps:
  - expect: {node: a, type: recovered, peer: b, count: 1} # first contact counts

  - configure: {node: b, set: {agents: {coder: {}}}}
  - expect: {node: a, type: skills-changed, peer: b, within: 15s}

  - stop: b
  - expect: {node: a, type: lost, count: 0, for: 15s} # it takes three failed probes
  - expect: {node: a, type: lost, peer: b, within: 25s}
  - start: b
  - expect: {node: a, type: recovered, peer: b, count: 2, within: 15s}

  - configure: {node: a, set: {peers: [c]}}
  - expect: {node: a, type: removed, peer: b, count: 1}
  - expect: {node: a, type: added, peer: c, count: 1}
