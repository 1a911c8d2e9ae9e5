name: Evictions of many types
about: >-
  A ring tracks evictions by filter key, beyond a limit by type, and beyond another all together. No level
  hides a gap, and the first two give none to a reader that skips the evicted types.
limits: {evictedKeys: 3, evictedTypes: 2}
defaults: {events: {ringSize: 1}, peers: []}
nodes: [a, b]
steps:
  # The two events of a node's start and `one` use up the filter keys.
  - publish: {node: a, type: one}
  - publish: {node: a, type: two}
  - publish: {node: a, type: three}
  - startReader: {node: a, kind: status, skip: "one,two,three", cursor: boot, reconnect: 1s}
  - startReader: {node: a, type: one, skip: "two,three", reconnect: 1s}
  - startReader: {node: a, skip: "one,three", reconnect: 1s}
  - startReader: {node: a, skip: "one,two,three", reconnect: 1s}
  - wait: 2s
  # The readers are disconnected for 3 s in every 4 s.
  - publish: {node: a, type: one}
  - publish: {node: a, type: two}
  - publish: {node: a, type: three}
  - publish: {node: a, type: one}
  - wait: 8s

  # A cursor at the last evicted `two` has lost only events of the type that it skips.
  - publish: {node: a, type: two}
  - request: {node: a, path: /events/history, as: page}
  - publish: {node: a, type: one, count: 2}
  - request: {node: a, path: "/events/recent?skip=one&since={page/next}", answer: {gap: null}}

  # Beyond each limit, a gap can be false: `two` is tracked only by its type, and `four` not even by that.
  - publish: {node: b, type: one}
  - request: {node: b, path: /events/history, as: before}
  - publish: {node: b, type: two}
  - publish: {node: b, type: three}
  - request: {node: b, path: "/events/recent?type=one&since={before/next}", answer: {gap: true}}
  - publish: {node: b, type: four, count: 2}
  - request: {node: b, path: "/events/recent?skip=two,three,four&since={before/next}", answer: {gap: true}}
