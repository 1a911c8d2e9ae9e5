name: A node moves to another entry of the config
about: >-
  A position belongs to the node that a peer says it is. When that node appears under another peer name, the
  follower takes the position over. So this is no first contact, and the restart is reported as a gap.
nodes:
  a: {peers: [old, other]}
  old: {node: {name: worker}, peers: []}
  new: {peers: []}
  other: {peers: []}
  spare: {peers: []}
steps:
  - publish: {node: old, count: 2}
  - wait: 1s
  - stop: old
  - restart: {node: new, set: {node: {name: worker}}}
  - configure: {node: a, set: {peers: [new, other]}}
  - expect: {node: a, type: "feed:gap", peer: new, count: 1, within: 5s}
  - request: {node: a, path: "/events/recent?type=feed:gap", answer: {events: [{data: {nodes: [worker]}}]}}

  # The position has moved, on disk too, so the former entry starts afresh.
  - wait: 1s
  - restart: {node: a, crash: true}
  - restart: {node: old, set: {node: {name: old}}}
  - configure: {node: a, set: {peers: [old, new, other]}}
  - expect: {node: a, type: "feed:gap", count: 1, for: 10s}

  # The position of another node is not taken over.
  - configure: {node: a, set: {peers: [spare]}}
  - expect: {node: a, type: "feed:gap", count: 1, for: 10s}
