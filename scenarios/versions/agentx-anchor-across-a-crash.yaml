name: An anchor survives a crash
about: >-
  A catch-up from AgentX that delivers no event still stores its anchor. After a crash, that anchor proves that
  nothing was lost, although the follower's last event has left the peer's ring.
nodes:
  a:
  b: {version: agentx-0.55, events: {ringSize: 5}, peers: []}
steps:
  - publish: b
  - publish: &skipped {node: b, count: 3, kind: agent, type: "task:step"}
  - wait: 20s
  - cut: {from: a, to: b, mode: reset}
  - heal: all
  - wait: 5s
  - crash: a
  - publish: *skipped
  - start: a
  - expect: {node: a, type: "feed:gap", count: 0, for: 20s}
