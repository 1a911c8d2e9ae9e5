name: No events come from another machine
about: >-
  Look for feed:down, whose summary gives the reason. A 401 there means that the tokens do not match. If there
  is no feed:down, check that the feed is on: see feed-off.
nodes:
  a:
    mesh: {peers: [{name: b, token: last-years-token}]}
  b:
steps:
  - publish: {node: b, count: 2}
  - expect: {node: a, from: a, type: "feed:down", peer: b, count: 1, within: 5s}
  - request: {node: a, path: /mesh, answer: [{peer: b, healthy: true}]}

  - configure: {node: a, set: {mesh: {peers: [{name: b}]}}} # back to the shared token
  - expect: {node: a, from: b, kind: status, count: 2, within: 60s}
  - expect: {node: a, from: a, type: "feed:*", sequence: ["feed:down", "feed:up"]}
