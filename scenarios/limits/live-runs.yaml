name: Workflows share the limit on live runs
about: >-
  At the limit, a workflow that has its share is refused, and another can still start. A run counts from
  its request until its end.
limits: {liveRuns: 4}
nodes:
  a:
    workflows:
      busy: {steps: [{waitFor: go}]}
      rare: {steps: [{waitFor: go}]}
steps:
  - repeat:
      times: 2
      steps:
        - repeat: {times: 3, steps: [run: {node: a, workflow: busy}]}
        - diskFault: {node: a, latency: 2s}
        - run: {node: a, workflow: busy, background: true}
        - wait: 1s
        - request: {node: a, path: /workflows/busy/runs, body: {}, status: 503}
        - heal: all
        - wait: 2s
        - run: {node: a, workflow: rare}
        - request: {node: a, path: /api/workflows/signal/go, body: {}, answer: {resumed: 5}}

  # Below the limit, a workflow may exceed its share.
  - run: {node: a, workflow: rare}
  - repeat: {times: 3, steps: [run: {node: a, workflow: busy}]}
