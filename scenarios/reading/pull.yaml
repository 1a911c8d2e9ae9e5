name: An agent reads its events
about: >-
  An agent's subscriptions choose its events, from any node. Each page ends with next; passing that back
  as since reads every event once.
nodes:
  a:
    agents:
      watcher: {subscriptions: [{kinds: [announce]}]}
  b:
steps:
  - announce: {node: b, text: first}
  - publish: {node: b, count: 3} # not subscribed to
  - expect: {node: a, from: b, kind: status, count: 3, within: 1s}
  - request:
      node: a
      path: /agents/watcher/events
      answer: {agentId: watcher, subscriptions: 1, events: [{summary: first}]}

  # The pull step keeps `next` for us, and the pull-once guarantee checks the pages.
  - pull: {node: a, agent: watcher}
  - repeat: {times: 5, steps: [announce: b]}
  - wait: 1s
  - repeat: {times: 3, steps: [pull: {node: a, agent: watcher, limit: 2}]}
  - request: {node: a, path: /agents/nobody/events, status: 404}
