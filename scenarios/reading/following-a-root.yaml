name: Readers of one root
about: >-
  A reader with a root gets only that root's events, live and in a replay, although other events of the same type
  are in the same batch.
nodes:
  a: {agents: {coder: {takes: 5s, steps: 2}}}
steps:
  - send: {node: a, agent: coder, as: first}
  - send: {node: a, agent: coder, as: second}
  - startReader: {node: a, root: first}
  - startReader: {node: a, root: second, cursor: start}
  - expect: {node: a, type: "task:completed", count: 2, within: 10s}
