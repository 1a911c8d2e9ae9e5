name: A reload resizes the ring
about: A smaller ringSize evicts at once, from both windows. A larger one restores nothing.
nodes:
  a: {events: {ringSize: 10}}
steps:
  - publish: {node: a, count: 10}
  - configure: {node: a, set: {events: {ringSize: 2}}}
  - request: {node: a, path: /metrics, answer: 'feedmesh_ring_events{window="shared"} 2.0'}
  - request: {node: a, path: /metrics, answer: 'feedmesh_ring_events{window="own"} 2.0'}
  - publish: {node: a, count: 3}
  - request: {node: a, path: /metrics, answer: 'feedmesh_ring_events{window="own"} 2.0'}
  - configure: {node: a, set: {events: {ringSize: 10}}}
  - publish: {node: a, count: 20}
  - request: {node: a, path: /metrics, answer: 'feedmesh_ring_events{window="own"} 10.0'}
