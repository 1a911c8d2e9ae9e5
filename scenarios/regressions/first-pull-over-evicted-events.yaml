name: A first pull reports an evicted match that is newer than one it returns
about: >-
  A small history evicts peers' events before the node's own. The pull returns a's older announcements,
  but not b's newer task events, so it must set gap.
seed: 1
nodes:
  a:
    events: {ringSize: 20, history: {maxSize: "8KiB"}}
    agents:
      tester:
        subscriptions: [{kinds: [announce], nodes: [a, b, c]}, {kinds: [agent], delivery: wake, maxPerHour: 1}]
  b:
    events: {history: {}}
    consumers: {counter: {}}
    agents:
      coder:
        subscriptions: [{kinds: [status, announce], nodes: [a, b, c], delivery: wake, maxPerHour: 1}]
  c: {events: {history: true}, consumers: {counter: {}}}
steps:
  - repeat: {times: 5, steps: [{announce: a}]}
  - restart: a
  - publish: {node: a, count: 18}
  - wait: 5s
  - pull: {node: a, agent: tester}
  - pull: {node: a, agent: tester}
