name: A response with an upstream gap still starts after its `since`
about: >-
  After a pause longer than the retention, the checkers cannot know that the event named by `since` is retained.
  The response's gap is about b, so it does not mean that the node answered from the start of its ring.
seed: 50
nodes:
  a: {events: {history: {retention: 40s}}}
  b:
steps:
  - pause: {node: a, duration: 1m}
  - deleteData: b
  - wait: 2s
  - publish: {node: a, as: last}
  - wait: 1s
  - request: {node: a, path: "/events/recent?since={last}&kind=status"}
