name: Evictions and queries by time
about: >-
  A query by time has a gap only if a match with a later timestamp was evicted. Beyond the limit on filter keys,
  any later eviction counts.
limits: {evictedKeys: 4}
nodes:
  a: {events: {ringSize: 1}}
steps:
  # The two events of a node's start, `one` and `two` use up the filter keys.
  - publish: {node: a, type: one, as: first}
  - wait: 1s
  - publish: {node: a, type: two, as: second}
  - wait: 1s
  - publish: {node: a, type: one, count: 20, as: third} # enough to compact the window
  - request: {node: a, path: "/events/recent?type=two&since={first.at}", answer: {gap: true}}
  - request: {node: a, path: "/events/recent?type=two&since={second.at}", answer: {gap: null}}
  - request: {node: a, path: "/events/recent?type=one&since={second.at}", answer: {gap: true}}
  - wait: 1s
  - publish: {node: a, type: one, count: 2}
  - request: {node: a, path: "/events/recent?type=one&since={third.at}", answer: {gap: true}}
  - request: {node: a, path: "/events/recent?type=two&since={third.at}", answer: {gap: null}}
  - publish: {node: a, type: three, count: 2, as: fourth}
  - request: {node: a, path: "/events/recent?type=two&since={third.at}", answer: {gap: true}}
  - request: {node: a, path: "/events/recent?type=two&since={fourth.at}", answer: {gap: null}}

  # The clock is set back, so the latest evicted timestamp is not that of the last evicted event.
  - wait: 10s
  - publish: {node: a, type: two, as: fifth}
  - wait: 1s
  - publish: {node: a, type: one}
  - skew: {node: a, by: -5s}
  - publish: {node: a, type: one, count: 2}
  - request: {node: a, path: "/events/recent?type=one&since={fifth.at}", answer: {gap: true}}
  - request: {node: a, path: "/events/search?type=one", answer: {lastGapAt: "2030"}}
