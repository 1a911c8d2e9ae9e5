name: A reload closes the streams of a revoked token
about: A stream's token is checked again after each reload, so revoking it takes effect at once.
nodes:
  a:
steps:
  - startReader: {node: a, from: outside}
  - configure: {node: a, set: {events: {ringSize: 500}}}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 1.0"}
  - configure: {node: a, set: {auth: {token: another}}}
  - request: {node: a, path: /metrics, answer: "feedmesh_readers 0.0"}
