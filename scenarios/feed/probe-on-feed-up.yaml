name: An open feed prompts a health probe
about: When the feed of a peer that was failing opens, the node probes it at once, and not at the next interval.
nodes:
  a: {mesh: {healthCheck: {interval: 10m}}}
  b: {peers: []}
steps:
  - stop: b
  - restart: a
  - wait: 5s
  - start: {node: b, as: started}
  - expect: {node: a, type: recovered, peer: b, after: started, count: 1, within: 15s}
