name: A large catch-up counts in its memory budget
about: The events that a follower fetches from an AgentX peer are counted until they have been dispatched.
nodes:
  a:
  b: {version: agentx-0.55, peers: [], events: {ringSize: 2000}}
steps:
  - cut: {from: a, to: b, mode: reset}
  - publish: {node: b, count: 1600}
  - heal: all
  - expect: {node: a, kind: status, count: 1600, within: 10s}
  - request: {node: a, path: /metrics, answer: 'feedmesh_budget_used_bytes{budget="peer responses"} 0.0'}
