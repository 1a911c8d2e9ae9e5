name: A crash while the first cursor is being saved hides no loss
about: >-
  a reaches b for the first time, and crashes before the commit of its cursor is durable. It had saved earlier
  that it follows b, so the next boot does not take the contact for a first one, and reports b's evicted events.
nodes:
  a: {peers: []}
  b: {peers: [], events: {ringSize: 5}}
steps:
  - diskFault: {node: a, latency: 700ms}
  - configure: {node: a, set: {peers: [b]}}
  - wait: 900ms
  - crash: a
  - publish: {node: b, count: 20}
  - start: a
  - expect: {node: a, type: "feed:gap", peer: b, count: 1, within: 10s}
  - expect: {node: a, from: b, kind: status, count: 5, within: 10s}
