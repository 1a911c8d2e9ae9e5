name: A restored node repeats a task request
about: The peer answers from the task's one trace, so two responses do not mean that a trace was lost.
nodes:
  a: {agents: {coder: {takes: 5s}}}
  b:
    workflows:
      build: {steps: [{agent: coder, peer: a, message: Build it}]}
steps:
  - run: {node: b, workflow: build}
  - backup: b
  - wait: 10s
  - restore: b
  - wait: 1s
  - restart: a
  - expect: {node: a, from: a, type: "task:started", count: 1}
