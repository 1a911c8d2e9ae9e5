name: A message starts a root
about: >-
  A message that comes in through a channel is an entry point. Its routing, the agent's task and the reply all
  share its root. One that no agent takes is dropped, and an event reports that.
nodes:
  a: {agents: {coder: {}}}
  b:
steps:
  - message: {node: a, agent: coder, as: question}
  - expect: {node: all, root: question, kind: channel, sequence: [in, out], within: 5s}
  - expect: {node: all, root: question, type: "*:*", sequence: ["message:matched", "task:*", "task:*"]}

  - message: {node: b, as: stray} # b has no agent at all
  - expect: {node: b, root: stray, sequence: [in, "message:dropped"], within: 2s}
