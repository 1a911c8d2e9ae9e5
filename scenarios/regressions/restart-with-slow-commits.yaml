name: A clean restart with a slow disk repeats no event
about: >-
  Each commit takes 350 ms, and a task's writes are queued when the node is told to stop. The node saves its
  cursors before it waits for those writes, so the next boot resumes after the events that it has received.
nodes:
  a: {agents: {coder: {}}}
  b:
steps:
  - diskFault: {node: a, latency: 350ms}
  - publish: {node: b, count: 3}
  - send: {node: a, agent: coder}
  - publish: {node: b, count: 2}
  - wait: 100ms
  - restart: a
  - diskFault: {node: a, latency: 2s}
  - wait: 5s
  - publish: {node: b, count: 4}
  - wait: 600ms
  - publish: b
  - wait: 100ms
  - restart: a
  - wait: 10s
  - expect: {node: a, from: b, kind: status, count: 10}
