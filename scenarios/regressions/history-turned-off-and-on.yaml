name: A history is turned off for one boot
about: >-
  The follower's cursor is from a boot that was never stored. It must resume after that boot, not from the oldest
  stored event.
defaults: {events: {history: true}}
nodes: [a, b]
steps:
  - publish: {node: b, summary: stored earlier}
  - wait: 1s
  - restart: {node: b, set: {events: {history: false}}}
  - wait: 30s
  - restart: {node: b, set: {events: {history: true}}}
  - publish: {node: b, summary: stored later}

  - expect: {node: a, summary: stored later, within: 60s}
  - expect: {node: a, summary: stored earlier, count: 1}
