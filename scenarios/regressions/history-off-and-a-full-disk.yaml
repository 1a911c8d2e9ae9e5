name: A node runs with its history off, and turns it on with a full disk
about: >-
  The full disk erases the record of the boot that had no history. That boot's id names the stored boot before it,
  so the follower resumes after that one, and gets each later boot.
defaults: {events: {history: true}}
nodes: [a, b]
steps:
  - publish: {node: b, summary: first boot}
  - wait: 1s
  - restart: {node: b, set: {events: {history: false}}}
  - wait: 30s
  - stop: a
  - diskFault: {node: b, full: true}
  - restart: {node: b, set: {events: {history: true}}}
  - crash: b
  - heal: all
  - start: b
  - publish: {node: b, summary: fourth boot}
  - restart: {node: b, set: {events: {history: false}}}
  - restart: {node: b, set: {events: {history: true}}}
  - start: a

  - expect: {node: a, summary: fourth boot, within: 60s}
  - expect: {node: a, summary: first boot, count: 1}
