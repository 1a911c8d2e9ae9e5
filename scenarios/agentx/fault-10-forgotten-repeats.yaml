name: "AgentX fault 10: forgotten repeats"
about: >-
  Turning AgentX's feed off drops its cursors, so only a list of recent ids stops repeats. A busy peer
  pushes a quiet one's ids off that list, and its old events arrive again. feedmesh keeps its cursors, and
  needs no list.
nodes:
  quiet: {version: agentx-0.55, peers: []}
  busy: {version: agentx-0.55, peers: []}
  agentx: {version: agentx-0.55, peers: [quiet, busy]}
  feedmesh: {peers: [quiet, busy]}
judge: [agentx, feedmesh]
violates: {agentx: [once]}
steps:
  - publish: {node: quiet, count: 3, summary: old}
  - wait: 1s
  - publish: {node: busy, count: 20000}
  - wait: 30s
  - configure: {node: all, set: {mesh: {feed: {enabled: false}}}}
  - configure: {node: all, set: {mesh: {feed: {enabled: true}}}}
  - wait: 10s

  - expect: {node: agentx, summary: old, count: 6}
  - expect: {node: feedmesh, summary: old, count: 3}
