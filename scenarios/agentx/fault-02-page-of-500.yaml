name: "AgentX fault 2: a page of 500"
about: >-
  AgentX reads one page of 500 and takes a full page for a loss. Here the peer still retains all 700, so the
  gap is false and 200 events are left unread. feedmesh reads them all.
nodes:
  source: {version: agentx-0.55, peers: []}
  agentx: {version: agentx-0.55, peers: [source]}
  feedmesh: {peers: [source]}
judge: [agentx, feedmesh]
violates: {agentx: [full-catch-up]}
steps:
  - publish: {node: source, summary: gives each a cursor}
  - wait: 1s
  - cut: {from: all, to: source, mode: reset}
  - publish: {node: source, count: 700, summary: missed}
  - wait: 5s
  - heal: all
  - wait: 30s

  - expect: {node: agentx, kind: status, summary: missed, count: 500}
  - expect: {node: agentx, type: "feed:gap", count: 1}
  - expect: {node: feedmesh, kind: status, summary: missed, count: 700}
  - expect: {node: feedmesh, type: "feed:gap", count: 0}
