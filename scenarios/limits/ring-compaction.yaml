name: A ring frees its evicted events
about: >-
  Eviction only moves an offset. The memory is freed once the evicted events, or their data, reach a quarter
  of the ring's limit.
limits: {failAboveEvictedEvents: 20, ringDataBytes: 8192}
defaults: {peers: []}
nodes:
  small: {events: {ringSize: 4}}
  large: {events: {ringSize: 100}}
steps:
  - publish: {node: small, count: 40}
  # In memory, this data takes about 3 KB, so the limit of 200 KiB evicts a third of the events.
  - publish: {node: large, count: 100, data: {list: [0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]}}
  - request: {node: large, path: /metrics, answer: 'feedmesh_ring_events{window="own"} 6'}
  # The memory of a ring this large is outside the node's budget.
  - request: {node: large, path: /metrics, answer: 'feedmesh_budget_used_bytes{budget="ring"} 0.0'}
