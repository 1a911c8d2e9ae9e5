name: The audit log is durable, and on the bus
about: >-
  An audit event is stored before it is acknowledged, and also goes on the bus, where peers can follow it. The
  ring loses it in a crash; the log does not. The log needs its own key, even on this machine.
nodes: [a, b]
steps:
  - audit: {node: a, count: 3, event: skill.invoke}
  - expect: {node: b, from: a, kind: audit, type: skill.invoke, count: 3, within: 1s}

  - audit: {node: a, count: 2, event: skill.complete}
  - restart: {node: a, crash: true}
  - request: {node: a, path: /api/events, token: mesh, status: 401}
  - request:
      node: a
      path: /api/events/counts?category=skill
      token: apiKey
      answer: {counts: [{event: skill.invoke, count: 3}, {event: skill.complete, count: 2}]}
