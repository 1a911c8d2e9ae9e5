name: The values of live runs are bounded
about: A run's input and its steps' values count against one limit in bytes, until the run ends.
limits: {liveValueBytes: 1500}
nodes:
  a:
    workflows:
      hold: {steps: [{waitFor: fill}, {waitFor: go}]}
steps:
  # In memory, this list takes about 2 KB.
  - run: {node: a, workflow: hold, input: &large {list: [0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]}}
  - request: {node: a, path: /workflows/hold/runs, body: {}, status: 503}
  - signal: {node: a, name: fill}
  - signal: {node: a, name: go}

  - run: {node: a, workflow: hold}
  - request: {node: a, path: /api/workflows/signal/fill, body: {payload: *large}, answer: {resumed: 1}}
  - request: {node: a, path: /workflows/hold/runs, body: {}, status: 503}
  - signal: {node: a, name: go}
  - run: {node: a, workflow: hold}
