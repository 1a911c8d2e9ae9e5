name: "AgentX fault 5: a login page"
about: >-
  A proxy responds once instead of the peer, with status 200. The feed's header is missing, so AgentX takes
  the peer for an old one, stays away for ten minutes, and never closes its feed:down. feedmesh calls a peer
  old only when it sees a legacy stream.
nodes:
  source: {version: agentx-0.55, peers: []}
  agentx: {version: agentx-0.55, peers: [source]}
  feedmesh: {peers: [source]}
judge: [agentx, feedmesh]
violates: {agentx: [recovers]}
steps:
  - cut: {from: all, to: source, mode: reset}
  - wait: 5s
  - heal: all
  - proxy: {from: all, to: source, status: 200, path: /events, times: 1}
  - wait: 30s
  - heal: all
  - publish: source
  - wait: 70s

  - expect: {node: agentx, log: not followed, count: 1}
  - expect: {node: agentx, kind: status, count: 0}
  - expect: {node: agentx, type: "feed:*", sequence: ["feed:down"]}
  - expect: {node: feedmesh, kind: status, count: 1}
  - expect: {node: feedmesh, type: "feed:*", sequence: ["feed:down", "feed:up"]}
