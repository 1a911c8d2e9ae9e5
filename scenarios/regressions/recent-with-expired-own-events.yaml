name: The newest events are only in the ring
about: >-
  The history has deleted the node's own events, but not the older ones of its peer. A read that starts on disk must
  continue in the ring, which has the newest events.
nodes:
  a: {events: {ringSize: 2, history: {maxSize: "8KiB"}}, consumers: {counter: {}}}
  b:
steps:
  - publish: {node: b, as: first}
  - publish: {node: b, count: 100}
  - wait: 1s
  - request: {node: a, path: "/events/recent?since={first}&limit=2"}
