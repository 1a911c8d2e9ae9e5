name: A follower crashes
about: >-
  A cursor is saved after its events have been dispatched, and within a second. So a crash can repeat the last
  moment's events, but it never loses one.
nodes: [a, b]
steps:
  - publish: {node: b, count: 3, summary: saved}
  - wait: 5s
  - publish: {node: b, summary: just arrived}
  - expect: {node: a, summary: just arrived, within: 1s}
  - crash: a
  - publish: {node: b, count: 3, summary: sent meanwhile}
  - wait: 5s
  - start: a

  - expect: {node: a, summary: sent meanwhile, count: 3, within: 5s}
  - expect: {node: a, summary: saved, count: 3}
  - expect: {node: a, summary: just arrived, atLeast: 1} # twice, if the crash came before the save
