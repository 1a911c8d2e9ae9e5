name: A node restarts after it has counted a vote
nodes: [a, b, c]
defaults: {events: {history: true}}
steps:
  - publish: {node: a, kind: vote, type: "yes"}
  - restart: a
