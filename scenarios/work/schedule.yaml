name: Each firing of a schedule is a new root
about: A workflow with `every` starts by itself. Each firing is an entry point, so each run has its own root.
nodes:
  a:
    workflows:
      sweep:
        every: 20s
        steps: [{agent: janitor, peer: b, message: Tidy up}]
  b: {agents: {janitor: {}}}
steps:
  - wait: 50s
  # The root-kept guarantee checks that the two runs' events do not mix, on either node.
  - expect: {node: all, kind: run, type: completed, count: 2}
