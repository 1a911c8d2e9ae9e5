name: An AgentX ring that is empty again
about: >-
  An empty ring in the same boot rules out a loss only if it was empty before, too. If the follower has seen an
  event there, as its last event or as its anchor, it reports a gap. A proxy sends the empty pages here, so nothing was
  lost and the gap counts as false.
violates: {a: [no-false-gap]}
nodes:
  a: {peers: []}
  streamed: {version: agentx-0.55, peers: []}
  anchored: {version: agentx-0.55, peers: []}
steps:
  - publish: {node: anchored, kind: agent, type: "task:step"} # excluded from the feed
  - wait: 5s
  - configure: {node: a, set: {peers: [streamed, anchored]}}
  - wait: 1s
  - publish: streamed
  - wait: 20s
  - proxy: {from: a, to: all, path: /events/recent, status: 200, body: '{"events": [], "gap": true}'}
  - expect: {node: a, type: "feed:gap", peer: streamed, summary: cannot be ruled out, count: 1, within: 5s}
  - expect: {node: a, type: "feed:gap", peer: anchored, summary: cannot be ruled out, count: 1, within: 5s}
