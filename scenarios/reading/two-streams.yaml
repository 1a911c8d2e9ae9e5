name: The two live streams
about: >-
  GET /events is the legacy stream, which opens with a status frame. With format=envelope it carries every
  envelope, and is the feed that peers follow. Off this machine, both need the token.
nodes: [a]
steps:
  - request: {node: a, path: /events, answer: "event: status"}
  - request: {node: a, path: "/events?format=envelope", answer: ": feed a"}

  - request: {node: a, from: outside, path: /events, status: 401}
  - request: {node: a, from: outside, path: "/events?format=envelope", status: 401}
  - request: {node: a, from: outside, path: "/events?format=envelope", token: mesh, status: 200}
