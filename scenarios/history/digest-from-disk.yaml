name: A digest spans a restart
about: >-
  With a history, a digest starts after the agent's last task even if an earlier boot ran it. It reports a gap
  only if that boot lost events.
nodes:
  a:
    events: {history: true, ringSize: 2}
    agents:
      coder: {builtin: echo, subscriptions: [{kinds: [status], delivery: digest}]}
steps:
  - publish: {node: a, count: 3}
  - send: {node: a, agent: coder}
  - wait: 1s
  - publish: {node: a, count: 10}
  - restart: {node: a, crash: true}
  - request:
      node: a
      path: /task
      body: {agent: coder, message: News?, context: {chatId: one}}
      answer: {content: "event 13\n\nNews?"} # and no line for more events before these

  # The crash on a full disk leaves a boot whose last events are not stored.
  - diskFault: {node: a, full: true}
  - publish: a
  - crash: a
  - heal: all
  - start: a
  - request:
      node: a
      path: /task
      body: {agent: coder, message: News?, context: {chatId: two}}
      answer: {content: because this node restarted}
