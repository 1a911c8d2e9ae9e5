name: A run retries only what did not finish
about: >-
  A task that a stop or crash interrupts runs again. A task that succeeded does not, even if the commit of
  its step fails or is lost.
nodes:
  a:
    agents: {coder: {takes: 10s}}
    workflows:
      build: {steps: [{agent: coder, message: Build it}, {sleep: 5s}, {emit: built, if: previous}]}
steps:
  - run: {node: a, workflow: build, as: interrupted}
  - wait: 2s
  - restart: {node: a, crash: true}
  - wait: 2s
  - restart: a
  - expect: {node: a, root: interrupted, type: completed, within: 20s}
  - expect: {node: a, root: interrupted, type: "task:started", count: 3}

  # The second attempt's trace is committed, and the crash comes before the step's commit.
  - run: {node: a, workflow: build, as: lost}
  - wait: 2s
  - restart: {node: a, crash: true}
  - wait: 2s
  - diskFault: {node: a, latency: 2s}
  - expect: {node: a, root: lost, summary: completed in, within: 20s}
  - crash: a
  - heal: all
  - start: a
  - expect: {node: a, root: lost, type: paused, within: 2s}
  - expect: {node: a, root: lost, type: "task:started", count: 2}
  - expect: {node: a, root: lost, type: completed, within: 10s}
  - expect: {node: a, root: lost, kind: signal, count: 1} # the trace supplied the task's output
  - request: {node: a, path: "/runs/{lost.ref}", answer: {steps: [{taskId: "-2"}, {}, {}]}}

  # Here the disk becomes full at the same point.
  - run: {node: a, workflow: build, as: delayed}
  - wait: 2s
  - diskFault: {node: a, latency: 2s}
  - expect: {node: a, root: delayed, type: "task:completed", within: 20s}
  - diskFault: {node: a, full: true}
  - expect: {node: a, root: delayed, type: ok, count: 0, for: 20s}
  - expect: {node: a, log: store operation for run, count: 1} # not once for each retry
  - heal: all
  - expect: {node: a, root: delayed, type: completed, within: 20s}
  - expect: {node: a, root: delayed, type: "task:started", count: 1}

  # Cancelling the run cancels the current attempt.
  - run: {node: a, workflow: build, as: canceled}
  - wait: 2s
  - restart: {node: a, crash: true}
  - wait: 2s
  - request: {node: a, path: "/runs/{canceled.ref}/cancel", body: {}}
  - expect: {node: a, root: canceled, type: "task:completed", count: 2, within: 1s}
