name: "AgentX fault 9: the peer is renamed"
about: >-
  A link takes events under one node name. AgentX learns that name once, so when the peer restarts under
  another it drops every event, while calling the feed up. feedmesh learns the name again at each restart.
nodes:
  source: {version: agentx-0.55, peers: []}
  agentx: {version: agentx-0.55, peers: [source]}
  feedmesh: {peers: [source]}
judge: [agentx, feedmesh]
violates: {agentx: [no-silent-loss]}
steps:
  - publish: {node: source, summary: under the old name}
  - wait: 1s
  - restart: {node: source, set: {node: {name: renamed}}}
  - wait: 30s
  - publish: {node: source, count: 3}
  - wait: 5s

  - expect: {node: agentx, type: "feed:up", count: 1}
  - expect: {node: agentx, from: renamed, count: 0}
  - expect: {node: feedmesh, from: renamed, kind: status, count: 3}
