name: A wake is found again in the history
about: >-
  A node can stop after it has stored an event and before it has stored that event's wake. The next boot examines
  the events after the wake cursor. Older events wake nobody, even if a new subscription matches them.
nodes:
  a:
    events: {history: true}
    agents:
      coder: {subscriptions: [{kinds: [vote], delivery: wake, maxPerHour: 60}]}
steps:
  - repeat:
      times: 2
      steps:
        - diskFault: {node: a, latency: 2s}
        - publish: {node: a, kind: vote, as: stored}
        - crash: a
        - heal: all
        - start: a
        - expect: {node: a, root: stored, type: "task:completed", count: 1, within: 5s}

  # The next boot crashes too, after its first commits. It has not moved the cursor past the event.
  - diskFault: {node: a, latency: 2s}
  - publish: {node: a, kind: vote, as: twice}
  - restart: {node: a, crash: true}
  - wait: 3s
  - crash: a
  - heal: all
  - start: a
  - expect: {node: a, root: twice, type: "task:completed", count: 1, within: 5s}

  # On a slow disk, some wakes are still pending at a clean stop.
  - diskFault: {node: a, latency: 2s}
  - publish: {node: a, kind: vote, count: 10}
  - stop: a
  - heal: all
  - start: a
  - expect: {node: a, type: "task:started", count: 13, within: 60s}

  # The cursor is saved every 10 s, and at a clean stop.
  - wait: 20s
  - publish: {node: a, kind: first}
  - wait: 11s
  - restart: {node: a, crash: true, set: {agents: {coder: {subscriptions: [{kinds: [first], delivery: wake, maxPerHour: 60}]}}}}
  - wait: 1s
  - publish: {node: a, kind: second}
  - restart: {node: a, set: {agents: {coder: {subscriptions: [{kinds: [second], delivery: wake, maxPerHour: 60}]}}}}

  # With no wake subscription there is no cursor.
  - configure: {node: a, set: {agents: {coder: {subscriptions: []}}}}
  - wait: 1s
  - publish: {node: a, kind: third}
  - restart: {node: a, crash: true, set: {agents: {coder: {subscriptions: [{kinds: [third], delivery: wake, maxPerHour: 60}]}}}}
  - expect: {node: a, type: "task:started", count: 13, for: 5s}
