name: An idle conversation is replaced
about: An agent's conversation ends after sessionIdle. The next task begins a fresh one, and emits session:rotated.
nodes:
  a: {agents: {coder: {sessionIdle: 20s}}}
steps:
  - request: &ask {node: a, path: /task, body: {agent: coder, message: Hello}}
  - wait: 5s
  - request: *ask
  - expect: {node: a, type: "session:rotated", count: 0}

  - wait: 30s
  - request: *ask
  - expect: {node: a, type: "session:rotated", agent: coder, count: 1}
