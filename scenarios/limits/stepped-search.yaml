name: A large search takes several steps
about: >-
  A search with many matches reads the ring a few events at a time, so that it does not block the node. The result
  is the same, whatever the filter, the start and the limit.
limits: {unsteppedEvents: 2, indexStepEvents: 3}
nodes: [a]
steps:
  - publish: {node: a, count: 4, as: first}
  - wait: 1s
  - repeat: {times: 3, steps: [publish: {node: a, count: 3}, publish: {node: a, kind: vote}]}
  - publish: a
  - request: {node: a, path: "/events/recent?kind=status&since={first}", answer: &ten {events: [{}, {}, {}, {}, {}, {}, {}, {}, {}, {}]}}
  - request: {node: a, path: "/events/recent?kind=status&since={first.at}", answer: *ten}
  - request: {node: a, path: "/events/recent?kind=status&since={first}&limit=10", answer: *ten}
  - request: {node: a, path: "/events/recent?kind=status&since={first}&limit=3", answer: {events: [{}, {}, {}], omitted: 7}}
  - request: {node: a, path: "/events/recent?kind=deploy", answer: {events: []}}
