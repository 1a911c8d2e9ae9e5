name: A waiting run keeps only the start of a long output
about: >-
  A message that uses the output still gets all of it, from the store, also after a crash. Conditions compare the
  whole output, and a later value of the same name replaces it.
nodes:
  a:
    agents: {echo: {builtin: echo}}
    workflows:
      long:
        steps:
          - {agent: echo, message: abc}
          - {agent: echo, message: &ten "{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}{{previous}}"}
          - {agent: echo, message: *ten}
          - {agent: echo, message: *ten} # 3,000 characters
          - {agent: echo, message: "{{previous}} end"}
          - {emit: never, if: {previous: abc}}
          - {waitFor: go}
          - {agent: echo, message: "{{previous}} again"}
          - {waitFor: replace}
          - {agent: echo, message: "got {{previous}}"}
          - {emit: replaced, if: {previous: got short}}
steps:
  - run: {node: a, workflow: long, as: long}
  - expect: {node: a, type: paused, summary: waitFor go, within: 2s}
  - request: {node: a, path: /metrics, answer: 'feedmesh_budget_used_bytes{budget="runs"} 10'} # about 10 KB
  - restart: {node: a, crash: true}
  - signal: {node: a, name: go}
  - expect: {node: a, type: paused, summary: waitFor replace, within: 2s}
  - request: {node: a, path: "/runs/{long.ref}", answer: abc end again}
  - signal: {node: a, name: replace, payload: {previous: short}}
  - expect: {node: a, summary: signal replaced, within: 2s}
  - expect: {node: a, summary: signal never, count: 0}
