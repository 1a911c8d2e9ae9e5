name: Queued wakes survive a crash
about: >-
  A wake is stored until its task starts, so the next boot submits the queued ones, in order. A wake whose agent
  is no longer configured is skipped once.
nodes:
  a:
    agents:
      coder: {takes: 10s, maxConcurrent: 1, subscriptions: [{kinds: [status], delivery: wake, maxPerHour: 60}]}
steps:
  - publish: {node: a, as: running}
  - publish: {node: a, as: second}
  - publish: {node: a, as: third}
  - publish: {node: a, as: fourth}
  - wait: 1s
  - restart: {node: a, crash: true}
  - expect: {node: a, root: second, type: "task:started", count: 1, within: 1s}
  - expect: {node: a, root: third, type: "task:started", count: 1, within: 11s}
  - restart: {node: a, crash: true, set: {agents: {coder: false}}}
  - expect: {node: a, log: "wake of coder skipped: it cannot take a task", count: 1, within: 1s}
  - expect: {node: a, log: " times)", count: 0} # a single skip is logged with no count
  - restart: {node: a, set: {agents: {coder: {}}}}
  - expect: {node: a, type: "task:started", count: 3, for: 20s}
