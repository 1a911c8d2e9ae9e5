name: One caller's streams are bounded
about: A caller at the limit is refused until one of its streams closes.
limits: {streams: 2}
nodes: [a]
steps:
  - startReader: a
  - startReader: {node: a, reconnect: 10s, kind: status}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 2.0"}
  - request: {node: a, path: "/events?format=envelope", status: 503}
  - wait: 11s
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 1.0"}
  - request: {node: a, path: "/events?format=envelope"}
