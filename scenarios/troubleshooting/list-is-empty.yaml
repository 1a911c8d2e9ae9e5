name: The list of recent events is empty
about: >-
  Either the node has restarted, since the ring is not saved, or since is a time in the future. A since that
  is neither a time nor a known id does not empty the list: it gives everything, and reports a gap.
nodes: [a]
steps:
  - publish: {node: a, summary: here}
  - request: {node: a, path: "/events/recent?since=2999-01-01T00:00:00Z", answer: {events: []}}
  - request:
      node: a
      path: /events/recent?kind=status&since=no-such-id
      answer: {events: [{summary: here}], gap: true}

  - restart: a
  - request: {node: a, path: "/events/recent?kind=status", answer: {events: []}}
