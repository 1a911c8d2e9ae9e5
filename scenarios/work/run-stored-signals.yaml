name: A signal for one run
about: >-
  A signal with a runId is stored until that run reaches its waitFor, and survives a crash. No signal
  changes the run's input.
nodes:
  a:
    workflows:
      release:
        steps:
          - {waitFor: start}
          - {waitFor: go}
          - {emit: seen, if: {region: eu}}
          - {waitFor: finish}
          - {waitFor: go}
      other: {steps: [{waitFor: unrelated}]}
steps:
  - run: {node: a, workflow: release, input: {branch: main}, as: release}
  - run: {node: a, workflow: other, as: other}
  - request: {node: a, path: /api/workflows/signal/go, body: {}, answer: {resumed: 0, early: 1}}
  - request: {node: a, path: /api/workflows/signal/go, body: {workflowId: other}, answer: {early: null}}
  - request: {node: a, path: /api/workflows/signal/start, body: {payload: {branch: dev}}, answer: {resumed: 0}}
  - request: {node: a, path: /api/workflows/signal/start, body: {runId: "{release.ref}", payload: {branch: dev}}, status: 409}
  - request: {node: a, path: /api/workflows/signal/start, body: {runId: "{release.ref}", workflowId: other}, status: 409}
  - request: {node: a, path: /api/workflows/signal/unknown, body: {runId: "{release.ref}"}, status: 409}

  - request: {node: a, path: /api/workflows/signal/finish, body: {runId: "{release.ref}"}, answer: {stored: true}}
  - request: {node: a, path: /api/workflows/signal/finish, body: {runId: "{release.ref}"}, answer: {stored: true}} # a retry
  - request: {node: a, path: /api/workflows/signal/go, body: {runId: "{release.ref}", payload: {region: eu}}}
  - expect: {node: a, summary: signal finish, count: 1}
  - restart: {node: a, crash: true}
  - request: {node: a, path: "/runs/{release.ref}", answer: {storedSignals: [finish, go]}}
  - request: {node: a, path: /api/workflows/signal/start, body: {runId: "{release.ref}"}, answer: {resumed: 1}}
  - expect:
      node: a
      root: release
      kind: run
      sequence: [created, paused, resumed, ok, ok, ok, ok, paused]
      within: 1s
  - signal: {node: a, name: go}
  - request:
      node: a
      path: /runs/{release.ref}
      answer: {status: completed, steps: [{status: ok}, {values: {region: eu}}, {status: ok}, {status: ok}, {status: ok}]}
  - request: {node: a, path: /api/workflows/signal/go, body: {runId: "{release.ref}"}, status: 409}
