name: Cancelling the task of a run
about: >-
  Cancelling a step's task fails its run. A task whose start
  is being committed is not started, even if the cancellation has to wait for the commit of a signal.
nodes:
  a:
    agents: {coder: {takes: 10s, maxConcurrent: 1}}
    workflows:
      build: {steps: [{agent: coder, message: Build it}, {waitFor: go}]}
steps:
  - run: {node: a, workflow: build, as: first}
  - wait: 1s
  - request: {node: a, path: "/runs/{first.ref}", as: state}
  - request: {node: a, path: "/tasks/{state/steps/0/taskId}/cancel", body: {}}
  - expect: {node: a, root: first, kind: run, sequence: [created, failed]}
  - request: {node: a, path: "/runs/{first.ref}", answer: {steps: [{status: canceled, error: its task was canceled}]}}

  # The first task ends after 10 s. Its commit takes 4 s, and so does the commit that starts the second.
  - send: {node: a, agent: coder}
  - run: {node: a, workflow: build, as: second}
  - diskFault: {node: a, latency: 4s}
  - wait: 15s
  - signal: {node: a, name: go, run: second, background: true}
  - wait: 1s
  - cancelWork: {node: a, target: second}
  - heal: all
  - expect: {node: a, root: second, type: "task:started", count: 0, for: 10s}

  # Here the task itself is canceled during that commit.
  - send: {node: a, agent: coder}
  - run: {node: a, workflow: build, as: third}
  - request: {node: a, path: "/runs/{third.ref}", as: queued}
  - diskFault: {node: a, latency: 4s}
  - wait: 15s
  - request: {node: a, path: "/tasks/{queued/steps/0/taskId}/cancel", body: {}}
  - heal: all
  - expect: {node: a, root: third, type: "task:started", count: 0, for: 10s}
