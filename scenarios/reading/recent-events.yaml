name: Reading recent events
about: >-
  GET /events/recent reads the ring, oldest first. Its filters combine, limit keeps the newest, and since
  takes an event's id or a time. If that event has left the ring, the response reports a gap.
defaults:
  events: {ringSize: 20}
nodes: [a, b]
steps:
  - publish: {node: a, summary: one, as: first}
  - publish: {node: a, summary: two, agent: coder, type: detail}
  - publish: {node: b, summary: three}
  - expect: {node: a, summary: three, within: 1s}

  - request:
      node: a
      path: /events/recent?kind=status
      answer: {events: [{summary: one}, {summary: two}, {summary: three, node: b}]}
  - request:
      node: a
      path: /events/recent?kind=status&origin=local&skip=detail
      answer: {events: [{summary: one}]}
  - request: {node: a, path: "/events/recent?agent=coder", answer: {events: [{summary: two}]}}
  - request: {node: a, path: "/events/recent?kind=status&limit=1", answer: {events: [{summary: three}]}}
  - request:
      node: a
      path: /events/recent?kind=status&since={first}
      answer: {events: [{summary: two}, {summary: three}], gap: null}

  - publish: {node: a, count: 25}
  - request: {node: a, path: "/events/recent?since={first}", answer: {gap: true}}

  # A node retains its own events longer than it retains the events of its peers after them.
  - publish: {node: a, as: own}
  - publish: {node: b, count: 25}
  - wait: 1s
  - request: {node: a, path: "/events/recent?since={own}", answer: {gap: true}}
