name: The ring is reloaded from the history
about: >-
  After a restart, the ring has the newest stored events. A reader whose cursor is older gets the rest from disk,
  whatever its filter.
nodes:
  a: {events: {history: true, ringSize: 5}}
steps:
  - startReader: {node: a, kind: vote, from: outside, reconnect: 1s}
  - wait: 2s
  - publish: {node: a, kind: vote, as: first}
  - publish: {node: a, kind: vote, count: 2}
  - repeat: {times: 3, steps: [publish: {node: a, count: 300}]}
  - restart: {node: a, down: 0s}
  - request: {node: a, path: "/events/recent?kind=vote&since={first}", answer: {events: [{}, {}], gap: null}}
  - startReader: {node: a, kind: vote, cursor: boot}
  - wait: 5s
