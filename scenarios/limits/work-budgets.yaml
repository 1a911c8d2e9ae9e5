name: The memory budgets of runs and tasks
about: >-
  A run that does not fit its budget is refused. A step whose task does not fit waits for memory, and a wake is
  skipped. Everything is released at the end.
limits: {runBytes: 40000, taskBytes: 14000}
nodes:
  a:
    agents:
      coder: {takes: 10s}
      watcher: {takes: 10m, maxConcurrent: 1, subscriptions: [{kinds: [vote], delivery: wake, maxPerHour: 60}]}
      first: &idle {subscriptions: [{kinds: [deploy], delivery: wake}]}
      second: *idle
    workflows:
      build: {steps: [{agent: coder, message: Build it}]}
      urgent: {steps: [{agent: coder, message: Fix it, timeout: 2s}]}
steps:
  - run: {node: a, workflow: build}
  - request: {node: a, path: /metrics, answer: 'feedmesh_budget_used_bytes{budget="runs"} 8192.0'}
  - run: {node: a, workflow: build}
  - request: {node: a, path: /workflows/build/runs, body: {}, status: 503}
  - expect: {node: a, type: "task:started", count: 1, for: 9s}
  - expect: {node: a, type: completed, count: 2, within: 12s}
  - request: {node: a, path: /metrics, answer: 'feedmesh_budget_used_bytes{budget="runs"} 0.0'}

  # A step can time out while it waits for memory.
  - run: {node: a, workflow: build, as: build}
  - run: {node: a, workflow: urgent, as: urgent}
  - expect: {node: a, root: urgent, kind: run, sequence: [created, timeout, failed], within: 3s}
  - expect: {node: a, root: urgent, type: "task:started", count: 0}
  - expect: {node: a, root: build, type: completed, within: 10s}

  - publish: {node: a, kind: vote, count: 4, every: 1s}
  - expect: {node: a, log: "skipped: too many wakes waiting", within: 1s}
  - expect: {node: a, type: "task:started", agent: watcher}

  # An agent with no task is woken even if the budget is overdrawn.
  - publish: {node: a, kind: deploy, as: deploy}
  - expect: {node: a, root: deploy, type: "task:started", count: 2, within: 1s}
