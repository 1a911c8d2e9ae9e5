name: Values and conditions in a run
about: >-
  A run's values are its input, merged with each agent's output and each signal's payload. Conditions and
  messages use them, and they survive a crash.
nodes:
  a:
    agents: {echo: {builtin: echo}}
    workflows:
      conditions:
        steps:
          - {emit: never, if: missing}
          - {emit: never, if: disabled}
          - {emit: never, if: {replicas: 3}}
          - {emit: never, if: {replicas: many}}
          - {emit: never, if: {branch: dev}}
          - {emit: matched, if: {replicas: "2.0", branch: main}}
          - {emit: matched, if: branch}
      deploy:
        steps:
          - {agent: echo, message: "build {{branch}}"}
          - {waitFor: approved}
          - {agent: echo, message: "{{previous}} in {{region}}", if: region}
          - {waitFor: verified}
          - {emit: deployed, if: {previous: "build main in eu", region: eu, healthy: true}}
          - {emit: never, if: {queued: false}}
steps:
  - run: {node: a, workflow: conditions, input: {disabled: "false", replicas: 2, branch: main}, as: conditions}
  - expect:
      node: a
      root: conditions
      kind: run
      sequence: [created, skipped, skipped, skipped, skipped, skipped, ok, ok, completed]
      within: 2s

  - run: {node: a, workflow: deploy, input: {branch: main}, as: deploy}
  - expect: {node: a, root: deploy, type: paused, summary: "waitFor approved", within: 2s}
  - request: {node: a, path: /api/workflows/signal/approved, body: {payload: {region: eu}}, answer: {resumed: 1}}
  - expect: {node: a, root: deploy, type: paused, summary: "waitFor verified", within: 2s}
  - restart: {node: a, crash: true}
  - request: {node: a, path: /api/workflows/signal/verified, body: {payload: {healthy: true}}, answer: {resumed: 1}}
  - expect:
      node: a
      root: deploy
      kind: run
      sequence: [created, ok, paused, resumed, ok, ok, paused, resumed, ok, ok, skipped, completed]
      within: 2s
  - expect: {node: a, summary: signal never, count: 0}
  - request: {node: a, path: /metrics, answer: "feedmesh_runs 0.0"}
