name: An AgentX stream carries another node's event
about: >-
  The follower drops the event and does not resume from its id. The peer does not know that id, and would
  respond with its whole ring.
nodes:
  a:
  b: {version: agentx-0.55}
steps:
  - publish: {node: b, count: 3}
  - wait: 2s
  - injectFrame: {from: a, to: b, frame: foreign}
  - wait: 2s
  - cut: {from: a, to: b, mode: reset}
  - heal: all
  - wait: 10s
  - expect: {node: a, kind: status, count: 3}
  - expect: {node: a, type: "feed:gap", count: 0}
