name: A peer restarts while the follower's disk returns I/O errors
about: >-
  The follower's history holds back the feed:down until it retries the commit, which is after the errors have ended.
nodes:
  a: {events: {history: true}}
  b:
steps:
  - diskFault: {node: a, ioError: true}
  - restart: b
  - wait: 5s
