name: A crash on a full disk
about: >-
  When commits fail, a node deletes its marker file and continues from memory. If it crashes before the disk has
  space again, its next boot finds no marker, and reports a gap between the stored events and the new ones.
defaults: {events: {history: true}}
nodes: [a, b]
steps:
  - stop: a
  - publish: {node: b, count: 3, summary: stored}
  - diskFault: {node: b, full: true}
  - publish: {node: b, count: 3, summary: only in memory}
  - crash: b
  - heal: all
  - start: b
  - publish: {node: b, summary: after the crash}
  - start: a

  - expect: {node: a, summary: after the crash, within: 60s}
  - expect: {node: a, summary: stored, count: 3}
  - expect: {node: a, summary: only in memory, count: 0}
  - expect: {node: a, from: a, type: "feed:gap", count: 1}
