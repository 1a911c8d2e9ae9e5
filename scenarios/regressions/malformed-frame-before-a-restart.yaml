name: A malformed frame just before the peer restarts
about: >-
  The follower's history commits the gap while the next connection opens. The frame on the previous connection is
  still its cause.
seed: 12
nodes:
  a: {events: {history: true}}
  b:
steps:
  - wait: 15s
  - injectFrame: {from: a, to: b, frame: malformed}
  - restart: b
