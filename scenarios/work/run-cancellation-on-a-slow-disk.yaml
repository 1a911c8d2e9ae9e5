name: A queued task does not start during its cancellation
about: >-
  A run's task is canceled before the cancellation is committed. Otherwise the agent could become free during that
  commit, and start it. A step that fails on a peer keeps its task's id.
nodes:
  a:
    agents: {coder: {takes: 10s, maxConcurrent: 1}}
    workflows:
      build: {steps: [{agent: coder, message: Build it}]}
      remote: {steps: [{agent: coder, peer: b, message: Build it, timeout: 5s}]}
  b: {agents: {coder: {}}}
steps:
  - send: {node: a, agent: coder, as: blocker}
  - run: {node: a, workflow: build, as: queued}
  - diskFault: {node: a, latency: 4s}
  - wait: 9s
  - cancelWork: {node: a, target: queued}
  - wait: 10s
  - heal: all
  - expect: {node: a, root: queued, type: canceled, count: 1}
  - expect: {node: a, root: queued, type: "task:started", count: 0}

  - cut: {from: a, to: b}
  - run: {node: a, workflow: remote, as: remote}
  - expect: {node: a, root: remote, type: failed, within: 10s}
  - request: {node: a, path: "/runs/{remote.ref}", answer: {steps: [{status: timeout, taskId: "-"}]}}
