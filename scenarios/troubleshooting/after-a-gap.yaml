name: What to do about a feed:gap
about: >-
  A gap means that the peer's ring no longer retained what was missed. The envelopes are gone, but the records
  that they pointed to are not: query the peer for its traces and runs.
defaults:
  events: {ringSize: 5}
nodes:
  a:
  b: {agents: {coder: {}}}
steps:
  - cut: {from: a, to: b, mode: reset}
  - send: {node: b, agent: coder}
  - wait: 3s
  - publish: {node: b, count: 10}
  - heal: all

  - expect: {node: a, type: "feed:gap", peer: b, count: 1, within: 60s}
  - expect: {node: a, kind: agent, count: 0}
  - request: {node: b, from: a, token: mesh, path: /traces, answer: {traces: [{agentId: coder, status: ok}]}}
