name: An old peer stays old across a reload
about: >-
  A changed token makes a node start its followers again. It must not forget on the way that a peer has no
  feed, or it would call that peer down. The fuzzer found this.
nodes:
  a:
  b: {version: agentx-0.54}
steps:
  - crash: b
  - configure: {node: a, set: {auth: {token: another}}}
  - expect: {node: a, from: a, type: "feed:*", count: 0, for: 1m}
