name: A peer that only queues the task
about: >-
  AgentX can answer that it has queued a task, with no output and no task id. The run's value `queued`
  then says so, until the next agent step.
nodes:
  a:
    agents: {echo: {builtin: echo}}
    workflows:
      build:
        steps:
          - {agent: coder, peer: b, message: Build it}
          - {emit: delayed, if: queued}
          - {agent: echo, message: second}
          - {emit: never, if: queued}
          - {emit: replaced, if: {previous: second}}
      input:
        steps:
          - {agent: echo, message: first}
          - {agent: echo, message: second}
          - {emit: kept, if: queued}
          - {emit: replaced, if: {previous: second}}
  b: {agents: {coder: {}}}
steps:
  - proxy: {from: a, to: b, path: /task, status: 200, headers: {content-type: application/json}, body: '{"error": "__queued__:collect:1"}'}
  - run: {node: a, workflow: build, as: build}
  - expect: {node: a, root: build, kind: run, sequence: [created, ok, ok, ok, skipped, ok, completed], within: 5s}
  - request: {node: a, path: "/runs/{build.ref}", answer: {steps: [{taskId: null}, {}, {taskId: "-"}, {}, {}]}}
  - heal: all

  # An input of that name is the caller's own, but an agent's output replaces `previous`.
  - run: {node: a, workflow: input, input: {queued: true, previous: none}, as: input}
  - expect: {node: a, root: input, kind: run, sequence: [created, ok, ok, ok, ok, completed], within: 5s}
  - expect: {node: a, parent: input, type: completed, count: 1}
