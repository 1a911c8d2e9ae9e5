name: Reminders outlive a crash
about: >-
  A reminder is on disk before it is acknowledged. When it falls due it is dispatched to its agent, or
  skipped with the reason.
nodes:
  a: {agents: {coder: {}}}
steps:
  - remind: {node: a, agent: coder, in: 20s}
  - restart: {node: a, crash: true}
  - expect: {node: a, kind: reminder, sequence: ["reminder:due", "reminder:dispatched"], within: 30s}
  - expect: {node: a, agent: coder, type: "task:completed", count: 1, within: 5s}

  - remind: {node: a, agent: nobody, in: 2s}
  - expect: {node: a, type: "reminder:skipped", count: 1, within: 5s}
