name: A pull while the disk returns I/O errors
about: >-
  A node with a history dispatches nothing during I/O errors. A pull must not wait for the events that are held back.
nodes:
  a: {events: {history: true}, agents: {coder: {}}}
steps:
  - diskFault: {node: a, ioError: true}
  - pull: {node: a, agent: coder}
  - publish: a
  - pull: {node: a, agent: coder}
