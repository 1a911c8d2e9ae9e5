name: A burst between the two steps
about: >-
  Following AgentX takes a stream and then a catch-up. A burst between the two can push an event out of the
  ring while it is still on its way down the stream. It must not arrive after the newer ones, even when the
  peer's clock was set back and its timestamp makes it the newest.
nodes:
  a:
  b: {version: agentx-0.55, peers: [], events: {ringSize: 2}}
steps:
  - degrade: {from: a, to: b, latency: 1s}
  - restart: {node: a, down: 0}
  - wait: 3500ms
  - publish: {node: b, summary: pushed out}
  - skew: {node: b, by: -1s}
  - publish: {node: b, count: 2, summary: held}
  - expect: {node: a, summary: held, count: 2, within: 30s}
  - expect: {node: a, from: a, type: "feed:gap", count: 1}
  - expect: {node: a, summary: pushed out, count: 0, for: 30s}
