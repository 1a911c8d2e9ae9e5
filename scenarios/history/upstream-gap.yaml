name: A gap passes through every filter
about: >-
  Node a misses events of b, which has no history. A reader and a consumer on a select only votes, so a's feed:gap
  does not match their filters. Each is told all the same, because the lost events may have been votes.
nodes:
  a: {events: {history: true}, consumers: {votes: {kind: vote}}}
  b: {events: {ringSize: 5}}
steps:
  - startReader: {node: a, kind: vote}
  - cut: {from: a, to: b, mode: reset}
  - publish: {node: b, kind: vote, count: 20}
  - heal: all

  - expect: {node: a, from: a, type: "consumed:gap", count: 1, within: 60s}
  - expect: {node: a, from: a, type: consumed, count: 5, within: 1s}
