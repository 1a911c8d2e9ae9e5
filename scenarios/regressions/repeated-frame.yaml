name: A stream repeats a frame
about: >-
  The follower drops the copy and keeps its cursor, so the next connection repeats nothing either. This holds
  for a feedmesh peer and for an AgentX peer.
nodes:
  a:
  b: {peers: []}
  c: {version: agentx-0.55, peers: []}
steps:
  - publish: {node: b, count: 20}
  - publish: {node: c, count: 20}
  - wait: 2s
  - injectFrame: {from: a, to: all, frame: repeated}
  - wait: 2s
  - restart: a
  - wait: 10s
  - expect: {node: a, kind: status, count: 40}
  - expect: {node: a, type: "feed:gap", count: 0}
