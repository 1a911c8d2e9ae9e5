name: Whose events wake an agent
about: >-
  A subscription's agents and nodes restrict its wakes. A peer wakes nobody under a name that is not listed
  for it. Nor is an agent woken in a root in which its task is still queued.
nodes:
  a:
    agents:
      coder:
        takes: 10s
        maxConcurrent: 1
        subscriptions: [{kinds: [status], agents: [lead], nodes: ["*"], delivery: wake, maxPerHour: 60}]
  b:
steps:
  - publish: {node: a, agent: intern}
  - restart: {node: b, set: {node: {name: impostor}}}
  - publish: {node: b, agent: lead}
  - expect: {node: a, log: "skipped: the peer publishes under an unlisted name", within: 30s}
  - expect: {node: a, type: "task:started", count: 0, for: 2s}

  - send: {node: a, agent: coder}
  - publish: {node: a, as: job}
  - request: {node: a, path: /task, body: {agent: coder, message: Queued, rootId: "{job}"}, background: true}
  - wait: 1s
  - request: {node: a, path: /events/publish, body: {kind: status, type: status, summary: Hurry, agentId: lead, rootId: "{job}"}}
  - expect: {node: a, log: "skipped: already in this root", within: 1s}
  - wait: 40s
  - expect: {node: a, root: job, type: "task:started", count: 1}
