name: "AgentX fault 8: the follower restarts"
about: >-
  AgentX keeps its cursors in memory. After a restart it takes the peer's newest 100: old ones again, and
  never more than that, with no gap. feedmesh saves its cursors.
nodes:
  source: {version: agentx-0.55, peers: []}
  agentx: {version: agentx-0.55, peers: [source]}
  feedmesh: {peers: [source]}
judge: [agentx, feedmesh]
violates: {agentx: [once, no-silent-loss]}
steps:
  - publish: {node: source, count: 10, summary: old}
  - wait: 2s
  - restart: agentx
  - restart: feedmesh
  - wait: 2s
  - expect: {node: agentx, summary: old, count: 20}
  - expect: {node: feedmesh, summary: old, count: 10}

  - stop: agentx
  - stop: feedmesh
  - publish: {node: source, count: 150, summary: missed}
  - start: all
  - wait: 5s
  - expect: {node: agentx, kind: status, summary: missed, count: 100}
  - expect: {node: feedmesh, kind: status, summary: missed, count: 150}
  - expect: {node: all, type: "feed:gap", count: 0}
