name: An AgentX stream that starts inside its catch-up page
about: >-
  If the stream's first event is also in the page, the stream has nothing older than the page. The follower does not
  ask whether the peer still has that event, so a burst that evicts it meanwhile loses nothing.
network: {latency: 1s}
nodes:
  a: {peers: []}
  b: {version: agentx-0.55, peers: [], events: {ringSize: 2}}
steps:
  - configure: {node: a, set: {peers: [b]}}
  - wait: 3500ms
  - publish: {node: b, summary: in both}
  - expect: {node: a, summary: in both, within: 30s}
  - publish: {node: b, count: 3, summary: burst}
  - expect: {node: a, summary: burst, count: 3, within: 2s}
