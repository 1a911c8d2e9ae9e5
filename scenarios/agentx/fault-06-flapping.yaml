name: "AgentX fault 6: flapping"
about: >-
  Every stream is reset soon after it opens. AgentX resets its backoff on opening, so it reconnects every
  second and publishes a down and an up each time. feedmesh backs off until a stream is stable, and emits
  feed:down only when an attempt fails.
nodes:
  source: {version: agentx-0.55, peers: []}
  agentx: {version: agentx-0.55, peers: [source]}
  feedmesh: {peers: [source]}
judge: [agentx, feedmesh]
violates: {agentx: []} # no guarantee limits noise, so the expectations show this one
steps:
  - proxy: {from: all, to: source, closeAfter: 250ms, path: /events}
  - wait: 30s

  - expect: {node: agentx, type: "feed:*", atLeast: 23}
  - expect: {node: feedmesh, type: "feed:*", count: 0}
