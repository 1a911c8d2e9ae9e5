name: A cursor as the start of a read
about: >-
  The cursor of the newest event is valid for a stream and for /events/recent. A cursor beyond it was never sent:
  a stream rejects it, and /events/recent reports a gap. So does any cursor of an earlier boot.
nodes: [a]
steps:
  - publish: {node: a, count: 3}
  - request: {node: a, path: /events/history, as: page}
  - request: {node: a, path: "/events/recent?since={page/next}", answer: {events: [], gap: null}}
  - request: {node: a, path: "/events?format=envelope&cursor={page/next}"}

  # The extra digit multiplies the cursor's position by ten.
  - request: {node: a, path: "/events/recent?since={page/next}0", answer: {gap: true}}
  - request: {node: a, path: "/events?format=envelope&cursor={page/next}0", status: 400}

  - restart: a
  - request: {node: a, path: "/events/recent?since={page/next}", answer: {gap: true}}
  - request: {node: a, path: "/events?format=envelope&cursor={page/next}"}
