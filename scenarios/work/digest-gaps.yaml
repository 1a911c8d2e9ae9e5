name: A digest reports what it may lack
about: A digest names each cause of missing events, which can be an eviction, a restart or a gap in a peer's feed.
nodes:
  a:
    events: {ringSize: 8}
    agents:
      coder: {builtin: echo, subscriptions: [{kinds: [status], nodes: [a, b], delivery: digest}]}
      reader: {builtin: echo, subscriptions: [{kinds: [vote], nodes: ["*"], delivery: digest}]}
      any: {builtin: echo, subscriptions: [{kinds: [deploy], delivery: digest}]}
      local: {builtin: echo, subscriptions: [{kinds: [vote], nodes: [a], delivery: digest}]}
  b: {peers: []}
steps:
  - publish: {node: a, count: 9}
  - request:
      node: a
      path: /task
      body: {agent: coder, message: News?, context: {chatId: one}}
      answer: {content: "event 9\n- gap: some events may be missing, because this node no longer stores the oldest ones\n\nNews?"}
  - restart: a
  - request:
      node: a
      path: /task
      body: {agent: coder, message: News?, context: {chatId: two}}
      answer: {content: "task:\n- gap: some events may be missing, because this node restarted\n\nNews?"}
  - request: {node: a, path: /task, body: {agent: reader, message: News?, context: {chatId: three}}}
  - request: {node: a, path: /task, body: {agent: local, message: News?, context: {chatId: four}}}
  - restart: {node: b, down: 0s}
  - expect: {node: a, type: "feed:gap", within: 30s}
  - request:
      node: a
      path: /task
      body: {agent: local, message: News?, context: {chatId: five}}
      answer: '"content":"News?"'
  - request:
      node: a
      path: /task
      body: {agent: reader, message: News?, context: {chatId: six}}
      answer: {content: "task:\n- gap: some events may be missing, because this node missed events of peer b\n\nNews?"}
  - send: {node: a, agent: any} # a subscription with no nodes gets every peer's gap
