name: The ways a run can go
about: A step can be skipped by its condition or run out of time, and a user task can be canceled.
nodes:
  a:
    workflows:
      careful:
        steps:
          - {emit: paged, if: urgent}
          - {waitFor: approved, timeout: 10s}
      ask:
        steps:
          - {userTask: Sign off}
steps:
  - run: {node: a, workflow: careful, as: careful}
  - expect: {node: a, root: careful, type: skipped, count: 1, within: 2s}
  - expect: {node: a, root: careful, type: timeout, count: 1, within: 15s}

  - run: {node: a, workflow: ask, as: ask}
  - expect: {node: a, root: ask, type: paused, within: 2s}
  - cancel: {node: a, run: ask}
  - expect: {node: a, root: ask, kind: task, sequence: [created, canceled], within: 2s}
  - expect: {node: a, root: ask, type: failed, within: 2s}
  - expect: {node: a, kind: run, type: completed, count: 0}
