name: "AgentX fault 1: no cursor yet"
about: >-
  AgentX's only cursor is the last event that it read. Cut off before it has read any, it comes back for the
  newest 100 and knows of no loss. feedmesh reads all that the peer retains.
nodes:
  source: {version: agentx-0.55, peers: []}
  agentx: {version: agentx-0.55, peers: [source]}
  feedmesh: {peers: [source]}
judge: [agentx, feedmesh]
violates: {agentx: [no-silent-loss]}
steps:
  - wait: 20s # both are following, but there has been nothing to read
  - cut: {from: all, to: source, mode: reset}
  - publish: {node: source, count: 300}
  - wait: 5s
  - heal: all
  - wait: 30s

  - expect: {node: agentx, kind: status, count: 100}
  - expect: {node: agentx, type: "feed:gap", count: 0}
  - expect: {node: feedmesh, kind: status, count: 300}
