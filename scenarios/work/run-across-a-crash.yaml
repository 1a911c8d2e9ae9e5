name: A run pauses across a crash
about: >-
  A workflow run saves its root, its current step and its timers. After kill -9 it goes on where it was, no
  finished step runs again, and all its events still share the root.
nodes:
  a:
    agents: {coder: {}}
    workflows:
      release:
        steps:
          - {agent: coder, message: Build it}
          - {sleep: 30s}
          - {waitFor: approved}
          - {userTask: Sign off}
          - {emit: released}
  b:
steps:
  - run: {node: a, workflow: release, as: release}
  - expect: {node: a, type: paused, count: 1, within: 5s}
  - restart: {node: a, crash: true, down: 10s} # in the middle of the sleep
  - expect: {node: a, type: paused, root: release, count: 2, within: 25s}

  - restart: {node: a, crash: true} # while it waits for the signal
  - signal: {node: a, name: approved}
  - expect: {node: a, kind: task, type: created, root: release, within: 2s}
  - submit: {node: a, run: release}

  - expect: {node: all, kind: run, type: completed, root: release, count: 1, within: 60s}
  - expect: {node: a, type: "task:started", count: 1}
