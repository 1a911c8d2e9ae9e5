name: Large data shortens the ring
about: A window evicts early when its events' data exceeds a limit in bytes, and fills up again without it.
limits: {ringDataBytes: 8192}
nodes:
  a: {events: {ringSize: 4}}
steps:
  # Each of the two windows counts this data in the node's memory budget, until it is evicted.
  - publish: {node: a, data: {list: [0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]}}
  - request: {node: a, path: /metrics, answer: 'feedmesh_budget_used_bytes{budget="ring"} 6'}
  - publish: {node: a, count: 4}
  - request: {node: a, path: /metrics, answer: 'feedmesh_budget_used_bytes{budget="ring"} 0.0'}
  - repeat:
      times: 2
      steps:
        # In memory, this data takes about 3 KB.
        - publish: {node: a, count: 3, data: {list: [0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]}}
        - request: {node: a, path: /metrics, answer: 'feedmesh_ring_events{window="own"} 2.0'}
        - publish: {node: a, data: {list: [0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]}}
        - request: {node: a, path: /metrics, answer: 'feedmesh_ring_events{window="own"} 2.0'}
        - publish: {node: a, count: 5}
        - request: {node: a, path: /metrics, answer: 'feedmesh_ring_events{window="own"} 4.0'}
