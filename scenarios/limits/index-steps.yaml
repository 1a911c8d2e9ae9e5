name: A query builds its index in steps
about: >-
  The ring's indexes are built by the first query that needs them. Each kind of query does that a few events at a
  time, so that a large ring does not block the node.
limits: {indexStepEvents: 4, failAboveIndexedEvents: 4}
nodes:
  a: {agents: {coder: {subscriptions: [{kinds: [status]}]}}}
steps:
  - publish: {node: a, count: 12, as: middle}
  - wait: 1s
  - publish: {node: a, count: 2}
  - request: {node: a, path: "/events/recent?since={middle}", answer: &two {events: [{}, {}]}}
  - request: {node: a, path: "/events/recent?since={middle.at}", answer: *two}
  - request: {node: a, path: "/events/recent?root={middle}", answer: {events: [{summary: event 12}]}}
  - request: {node: a, path: "/events/recent?kind=status&limit=2", answer: *two}
  - request: {node: a, path: "/events/recent?origin=local&since={middle}", answer: *two}
  - publish: {node: a, count: 12, as: later}
  - publish: {node: a, count: 2}
  - request: {node: a, path: "/agents/coder/events?since={later}", answer: *two}

  # An id is looked up in both windows, whichever one the query reads.
  - publish: {node: a, count: 12, as: last}
  - publish: {node: a, count: 2}
  - request: {node: a, path: "/events/recent?origin=local&kind=status&since={last}", answer: *two}

  - publish: {node: a, count: 12}
  - request: {node: a, path: "/events/recent?kind=status&limit=2", answer: *two}
