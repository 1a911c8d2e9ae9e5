name: Following an AgentX peer
about: >-
  AgentX's stream cannot resume, so the follower takes two steps: it opens the stream, then reads what it
  missed from /events/recent. It reads all that the peer retains, and drops the overlap.
nodes:
  a:
  b: {version: agentx-0.55}
steps:
  - publish: {node: all, summary: before}
  - expect: {node: all, summary: before, count: 2, within: 1s} # each follows the other

  - cut: {from: a, to: b, mode: reset}
  - publish: {node: b, count: 700, summary: missed}
  - publish: {node: b, count: 40, every: 250ms, summary: steady, background: true}
  - wait: 3s
  - heal: all
  - expect: {node: a, kind: status, summary: missed, count: 700, within: 60s}
  - expect: {node: a, summary: steady, count: 40, within: 20s}
  - expect: {node: a, from: a, type: "feed:*", sequence: ["feed:down", "feed:up"]}
