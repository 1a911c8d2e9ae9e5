name: /events/recent returns 401
about: A caller on the node's own machine needs no token. Any other must send the mesh token.
nodes: [a]
steps:
  - request: {node: a, path: /events/recent, status: 200}
  - request: {node: a, from: outside, path: /events/recent, status: 401}
  - request: {node: a, from: outside, path: /events/recent, token: a-guess, status: 401}
  - request: {node: a, from: outside, path: /events/recent, token: mesh, status: 200}
  - request: {node: a, from: outside, path: /health, status: 200} # this one is open to all
