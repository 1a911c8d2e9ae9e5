name: An older peer's events never arrive
about: >-
  AgentX before 0.55 has no feed. That is no outage, so nothing is published: one line goes to the log,
  and the follower looks again every ten minutes. After an upgrade the events start by themselves.
nodes:
  a:
  b: {version: agentx-0.54}
steps:
  - publish: {node: b, summary: never served}
  - expect: {node: a, from: b, count: 0, for: 11m}
  - expect: {node: a, log: peer b not followed, count: 1}

  - upgrade: {node: b, to: feedmesh}
  - publish: {node: b, summary: after the upgrade}
  - expect: {node: a, summary: after the upgrade, within: 10m}
  - expect: {node: a, from: a, type: "feed:*", count: 0, for: 30s}
