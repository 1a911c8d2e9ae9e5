name: Skipped types stay on their machine
about: >-
  An agent's steps are many and matter only where they happen, so followers skip task:step. A peer's tasks
  are not in our traces either. A change to skipTypes takes effect at the next reconnect.
nodes:
  a:
  b: {agents: {coder: {takes: 2s, steps: 3}}}
steps:
  - send: {node: b, agent: coder}
  - expect: {node: a, from: b, kind: agent, sequence: ["task:started", "task:completed"], within: 5s}
  - expect: {node: b, type: "task:step", count: 3}
  - request: {node: a, path: /traces, answer: {traces: []}}

  # The open stream keeps the filter that it was opened with.
  - configure: {node: a, set: {mesh: {feed: {skipTypes: []}}}}
  - send: {node: b, agent: coder}
  - expect: {node: a, type: "task:step", count: 0, for: 20s}

  - cut: {from: a, to: b, mode: reset}
  - heal: all
  - wait: 5s
  - send: {node: b, agent: coder}
  - expect: {node: a, type: "task:step", count: 3, within: 5s}
