name: A stop on a slow disk ends a wake before its events are committed
about: >-
  The tester's wake survives the crash, and its task starts during the stop. Only its failed trace is stored,
  because the stop does not wait for more commits.
seed: 1
nodes:
  a:
    events: {history: true}
    agents:
      coder:
        subscriptions: [{kinds: ["*"], nodes: ["*"], data: {status: ok}, delivery: wake, maxPerHour: 2}]
      tester: {subscriptions: [{kinds: [status, announce], delivery: wake, maxPerHour: 4}]}
  b:
steps:
  - send: {node: a, agent: coder}
  - announce: a
  - restart: {node: a, crash: true}
  - diskFault: {node: a, latency: 2s500ms}
  - remind: {node: a, agent: coder}
  - restart: a
  - request: {node: a, path: "/traces?agentId=tester", answer: the node stopped before the task ended}
