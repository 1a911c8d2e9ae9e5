name: A frame that never finishes
about: >-
  A stream that falls silent between frames is reopened with no outage. One that stalls inside a frame is reported
  as down, with that reason.
nodes: {a: {}, b: {peers: []}}
steps:
  - degrade: {from: a, to: b, bandwidth: 100, slice: 500}
  - publish: {node: b, data: {list: [&row [0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0], *row, *row, *row, *row, *row, *row, *row, *row, *row, *row, *row]}}
  - wait: 6s
  - cut: {from: a, to: b}
  - expect: {node: a, type: "feed:down", summary: a frame was incomplete after 45s, within: 60s}
  - heal: all
  - expect: {node: a, from: b, kind: status, count: 1, within: 60s}
  - cut: {from: a, to: b}
  - expect: {node: a, type: "feed:down", summary: no answer within 10s, within: 70s}
