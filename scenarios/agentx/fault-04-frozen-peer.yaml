name: "AgentX fault 4: a frozen peer"
about: >-
  The peer accepts connections and never responds. AgentX sets no response timeout, so four minutes of that go
  unreported. feedmesh gives an attempt ten seconds.
nodes:
  source: {version: agentx-0.55, peers: []}
  agentx: {version: agentx-0.55, peers: [source]}
  feedmesh: {peers: [source]}
judge: [agentx, feedmesh]
violates: {agentx: [down-is-said]}
steps:
  - cut: {from: all, to: source}
  - expect: {node: feedmesh, type: "feed:down", within: 60s, background: true}
  - wait: 4m
  - heal: all
  - wait: 60s

  - expect: {node: agentx, type: "feed:*", count: 0}
  - expect: {node: feedmesh, type: "feed:*", sequence: ["feed:down", "feed:up"]}
