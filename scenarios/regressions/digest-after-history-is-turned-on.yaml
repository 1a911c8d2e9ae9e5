name: The first digest after the history is turned on reports a gap
about: >-
  The history starts after the restart, so it lacks the earlier announcement. The agent's first digest says that
  events may be missing, and its second one does not.
nodes:
  a:
    agents:
      reporter: {builtin: echo, subscriptions: [{kinds: [announce], delivery: digest}]}
steps:
  - announce: a
  - restart: {node: a, set: {events: {history: true}}}
  - announce: a
  - send: {node: a, agent: reporter}
  - restart: a
  - request: {node: a, path: /task, body: {agent: reporter, message: News?, context: {chatId: two}}, answer: '"content":"News?"'}
