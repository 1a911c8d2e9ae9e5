name: No signal changes what a user submitted
about: >-
  A signal whose payload conflicts with a submitted value does not resume the run, even if it was stored before
  the submission. A later signal may replace the values of an earlier one.
nodes:
  a:
    agents: {echo: {builtin: echo}}
    workflows:
      release:
        steps:
          - {userTask: Choose a region}
          - {waitFor: go}
          - {waitFor: finish}
          - {agent: echo, message: "{{region}} {{attempt}}"}
          - {emit: deployed, if: {previous: eu 2, queued: true}}
steps:
  - run: {node: a, workflow: release, as: release}
  - signal: {node: a, name: go, run: release, payload: {region: us}}
  - submit: {node: a, run: release, values: {region: eu}}
  - request: {node: a, path: /api/workflows/signal/go, body: {payload: {region: us}}, answer: {resumed: 0}}
  - request: {node: a, path: /api/workflows/signal/go, body: {payload: {attempt: 1}}, answer: {resumed: 1}}
  - signal: {node: a, name: finish, payload: {attempt: 2, queued: true}}
  - expect: {node: a, summary: signal deployed, within: 2s}
