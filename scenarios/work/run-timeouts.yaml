name: Timeouts and failures in a run
about: >-
  A step's timeout is a wall-clock deadline. It applies while the node is down, and after a clock jump a
  late signal or submission is refused even before the timer fires.
nodes:
  a:
    agents: {slow: {takes: 20s}, broken: {fails: true}}
    workflows:
      build: {steps: [{agent: slow, message: Build it, timeout: 10s}]}
      crash: {steps: [{agent: broken, message: Build it}]}
      longSleep: {steps: [{sleep: 20s, timeout: 5s}]}
      exactSleep: {steps: [{sleep: 5s, timeout: 5s}]}
      wait: {steps: [{waitFor: go, timeout: 1h}]}
      review: {steps: [{userTask: Check}, {userTask: Sign off, timeout: 1h}]}
steps:
  - run: {node: a, workflow: build, as: build}
  - run: {node: a, workflow: crash, as: crash}
  - run: {node: a, workflow: longSleep, as: long}
  - run: {node: a, workflow: exactSleep, as: exact}
  - wait: 12s
  - expect: {node: a, root: build, kind: run, sequence: [created, timeout, failed]}
  - expect: {node: a, root: crash, kind: run, sequence: [created, failed]}
  - expect: {node: a, root: long, kind: run, sequence: [created, paused, timeout, failed]}
  - expect: {node: a, root: exact, kind: run, sequence: [created, paused, resumed, ok, completed]}

  - run: {node: a, workflow: build, as: interrupted}
  - wait: 1s
  - restart: {node: a, crash: true, down: 30s}
  - expect: {node: a, root: interrupted, kind: run, sequence: [created, timeout, failed], within: 2s}
  - expect: {node: a, root: interrupted, type: "task:started", count: 1}

  - run: {node: a, workflow: wait, as: wait}
  - run: {node: a, workflow: review, as: review}
  - submit: {node: a, run: review}
  - wait: 1s
  - skew: {node: a, by: 2h}
  - request: {node: a, path: /api/workflows/signal/go, body: {}, answer: {resumed: 0}}
  - request: {node: a, path: /api/workflows/signal/go, body: {runId: "{wait.ref}"}, status: 409}
  - expect: {node: a, root: wait, kind: run, sequence: [created, paused, timeout, failed], within: 20s}
  - expect: {node: a, root: review, kind: task, sequence: [created, submitted, created, canceled], within: 20s}
