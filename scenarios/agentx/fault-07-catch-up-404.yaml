name: "AgentX fault 7: catch-up answers 404"
about: >-
  A proxy lets the stream through, but not /events/recent. AgentX takes the 404 for an empty list and goes
  on, so what it missed is lost with no gap. For feedmesh a catch-up that fails is a failed attempt.
nodes:
  source: {version: agentx-0.55, peers: []}
  agentx: {version: agentx-0.55, peers: [source]}
  feedmesh: {peers: [source]}
judge: [agentx, feedmesh]
violates: {agentx: [no-silent-loss]}
steps:
  - publish: {node: source, summary: gives each a cursor}
  - wait: 1s
  - proxy: {from: all, to: source, status: 404, path: /events/recent} # this breaks the open streams
  - publish: {node: source, count: 5, summary: missed}
  - wait: 10s
  - publish: {node: source, summary: later}
  - wait: 1s
  - heal: all
  - wait: 60s

  - expect: {node: agentx, summary: later, count: 1}
  - expect: {node: agentx, kind: status, summary: missed, count: 0}
  - expect: {node: agentx, type: "feed:gap", count: 0}
  - expect: {node: feedmesh, kind: status, summary: missed, count: 5}
