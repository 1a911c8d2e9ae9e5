name: "AgentX fault 3: false gaps"
about: >-
  Events that the follower skips push its cursor out of the peer's ring. No matching event is lost, but AgentX
  reports a gap, and again at every reconnect. On feedmesh's stream, heartbeats move the cursor past skipped
  events.
defaults:
  events: {ringSize: 10}
nodes:
  # Each follows a peer of its own kind.
  old: {version: agentx-0.55, peers: []}
  agentx: {version: agentx-0.55, peers: [old]}
  new: {peers: []}
  feedmesh: {peers: [new]}
judge: [agentx, feedmesh]
violates: {agentx: [no-false-gap]}
steps:
  - publish: {node: old, summary: gives a cursor}
  - publish: {node: new, summary: gives a cursor}
  - publish: {node: old, count: 30, kind: agent, type: "task:step"}
  - publish: {node: new, count: 30, kind: agent, type: "task:step"}
  - wait: 20s
  - repeat:
      times: 3
      steps:
        - cut: {from: all, to: all, mode: reset}
        - heal: all
        - wait: 20s

  - expect: {node: agentx, type: "feed:gap", count: 3}
  - expect: {node: feedmesh, type: "feed:gap", count: 0}
