name: A wake waits for the retry of an earlier one
about: >-
  The first wake cannot be stored on the full disk, and is retried after five seconds. The second is due after the
  disk has recovered, and starts with the first.
nodes:
  a:
    agents:
      tester: {subscriptions: [{kinds: [announce], nodes: [b], delivery: wake, maxPerHour: 4}]}
  b:
steps:
  - diskFault: {node: a, full: true}
  - announce: b
  - wait: 1s
  - heal: all
  - wait: 2s
  - announce: b
  - expect: {node: a, agent: tester, type: "task:started", count: 2, within: 5s}
