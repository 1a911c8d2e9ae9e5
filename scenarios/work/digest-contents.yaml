name: What a digest contains
about: >-
  A digest lists the ten newest matches since the agent's last task, and counts the rest. With no match, the
  message is unchanged.
nodes:
  a:
    agents:
      coder:
        builtin: echo
        subscriptions: [{kinds: [status], delivery: digest}, {kinds: [announce]}]
steps:
  - publish: {node: a, count: 12, agent: tester}
  - request:
      node: a
      path: /task
      body: {agent: coder, message: News?, context: {chatId: one}}
      answer: {content: "[a] status/status tester: event 12\n- and 2 more before these\n\nNews?"}
  - publish: {node: a, count: 10}
  - announce: a # matches only the pull subscription
  - request:
      node: a
      path: /task
      body: {agent: coder, message: News?, context: {chatId: two}}
      answer: {content: "[a] status/status: event 22\n\nNews?"}
