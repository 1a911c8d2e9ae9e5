name: An announcement wakes only a subscriber
about: >-
  An agent is woken by an announcement only if it subscribes to them, by a peer's only if it names that
  peer, and no more often than maxPerHour.
nodes:
  a:
    agents:
      oncall:
        subscriptions: [{kinds: [announce], nodes: [b], delivery: wake, maxPerHour: 2}]
      homebody:
        subscriptions: [{kinds: [announce], delivery: wake}]
      coder:
  b:
steps:
  - announce: {node: b, text: The disk is full, as: alarm}
  - expect: {node: a, agent: oncall, type: "task:started", parent: alarm, count: 1, within: 2s}

  - repeat: {times: 4, steps: [announce: b, wait: 2s]}
  - expect: {node: a, agent: oncall, type: "task:started", count: 2}
  - expect: {node: a, type: "task:started", count: 2}
