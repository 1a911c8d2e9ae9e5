name: Cancelling a run
about: A canceled run ends at once, and its task is canceled too, even on a peer. Cancelling the task fails its run.
nodes:
  a:
    agents: {coder: {takes: 1m}}
    workflows:
      local: {steps: [{agent: coder, message: Build it}, {emit: built}]}
      remote: {steps: [{agent: coder, peer: b, message: Build it}]}
      sender: {steps: [{sleep: 5s}, {emit: go}]}
  b: {agents: {coder: {takes: 1m}}}
steps:
  - run: {node: a, workflow: local, as: local}
  - run: {node: a, workflow: remote, as: remote}
  - wait: 1s
  - request: {node: a, path: /workflows, answer: {workflows: [{liveRuns: 1}, {liveRuns: 1}, {liveRuns: 0}]}}
  - request: {node: a, path: "/runs/{local.ref}/cancel", body: {}}
  - request: {node: a, path: "/runs/{local.ref}/cancel", body: {}, status: 409}
  - request: {node: a, path: "/runs/{remote.ref}/cancel", body: {}}
  - expect: {node: a, root: local, kind: run, sequence: [created, canceled], within: 1s}
  - expect: {node: a, root: local, type: "task:completed", within: 1s}
  - expect: {node: b, from: b, root: remote, type: "task:completed", within: 1s}

  # A cancellation that cannot reach the peer survives a crash.
  - run: {node: a, workflow: remote, as: unreachable}
  - wait: 1s
  - cut: {from: a, to: b}
  - request: {node: a, path: "/runs/{unreachable.ref}/cancel", body: {}}
  - restart: {node: a, crash: true}
  - heal: all
  - expect: {node: b, from: b, root: unreachable, type: "task:completed", within: 30s}

  # The cancellation is being committed when the step is due to end.
  - run: {node: a, workflow: sender, as: sender}
  - wait: 4s
  - diskFault: {node: a, latency: 2s}
  - request: {node: a, path: "/runs/{sender.ref}/cancel", body: {}}
  - heal: all
  - expect: {node: a, kind: signal, count: 0, for: 5s}
