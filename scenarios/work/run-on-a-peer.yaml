name: A run's task on a peer
about: >-
  A step can run its task on a peer. After a crash the node asks that
  peer for the same task, so the task runs once.
nodes:
  a:
    agents: {local: {takes: 1s}}
    workflows:
      build:
        steps:
          - {agent: coder, peer: b, message: Build it}
          - {agent: local, peer: b, message: Test it}
          - {agent: local, message: Ship it}
      legacy: {steps: [{agent: coder, peer: agentx, message: Build it}]}
  b: {agents: {coder: {takes: 20s}, local: {takes: 1s}}}
  agentx: {version: agentx-0.55, peers: [], agents: {coder: {}}}
steps:
  - run: {node: a, workflow: build, as: build}
  - wait: 5s
  - restart: {node: a, crash: true}
  - expect: {node: a, root: build, type: completed, within: 60s}
  - expect: {node: b, from: b, root: build, type: "task:started", count: 2}
  - expect: {node: a, from: a, root: build, type: "task:started", count: 1}
  - request: {node: a, path: "/runs/{build.ref}", answer: {steps: [{peer: b, taskId: "-"}, {peer: b}, {peer: null}]}}

  # AgentX cannot cancel a task, and the node would log that. A task that has succeeded needs no cancellation.
  - run: {node: a, workflow: legacy, as: legacy}
  - expect: {node: a, root: legacy, type: completed, within: 5s}
  - expect: {node: a, log: could not be canceled, count: 0, for: 2s}
