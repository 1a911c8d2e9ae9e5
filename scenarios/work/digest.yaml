name: A fresh conversation opens with a digest
about: >-
  A digest subscription wakes nobody. Its events wait until the agent next begins a conversation, and are
  then put in front of the message.
nodes:
  a:
    agents:
      coder:
        builtin: echo # its output is its input
        subscriptions: [{kinds: [announce], delivery: digest}]
  b:
steps:
  - announce: {node: b, text: The main branch is frozen}
  - expect: {node: a, type: "task:started", count: 0, for: 5s}

  - request:
      node: a
      path: /task
      body: {agent: coder, message: Any news?}
      answer: {content: The main branch is frozen}
