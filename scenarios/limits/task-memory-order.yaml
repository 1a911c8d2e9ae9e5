name: Steps get memory in order
about: >-
  A step with a long message waits until its task fits the budget, which counts the stored output that the message
  uses. A later step of the same workflow waits behind it, even though its own task would fit.
limits: {taskBytes: 30000}
nodes:
  a:
    agents:
      echo: {builtin: echo}
      coder: {takes: 10s, maxConcurrent: 3}
    workflows:
      build:
        steps:
          - {agent: echo, message: "{{text}}"}
          - {agent: echo, if: grow, message: &ten "{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}"}
          - {agent: echo, if: grow, message: *ten}
          - {agent: echo, if: grow, message: *ten}
          - {waitFor: go}
          - {agent: coder, message: "{{previous}}"}
steps:
  - run: {node: a, workflow: build, input: {text: short}, as: first}
  - run: {node: a, workflow: build, input: {text: 7 bytes, grow: true}, as: long}
  - run: {node: a, workflow: build, input: {text: short}, as: last}
  - expect: {node: a, type: paused, count: 3, within: 2s}
  - signal: {node: a, name: go, run: first}
  - wait: 1s
  - signal: {node: a, name: go, run: long}
  - wait: 1s
  - signal: {node: a, name: go, run: last}
  - expect: {node: a, type: "task:started", agent: coder, count: 1, for: 5s}
  - expect: {node: a, root: long, type: "task:started", agent: coder, within: 5s}
  - expect: {node: a, kind: run, type: completed, count: 3, within: 30s}
