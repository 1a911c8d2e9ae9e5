name: External readers resume after a cut
about: >-
  Two clients follow a, as a browser's EventSource would. The local one reconnects every 10 s and misses
  nothing. The one on b's machine is cut off while the ring overflows, and gets a gap.
nodes:
  a: {events: {ringSize: 10}}
  b: {peers: []}
steps:
  - startReader: {node: a, kind: deploy, reconnect: 10s, as: local}
  - startReader: {node: a, from: b, as: remote}
  - publish: {node: b, kind: deploy, type: started, data: {version: "1.4"}}
  - wait: 2s
  - cut: {from: b, to: a, mode: reset}
  - publish: {node: a, count: 30}
  - wait: 9s
  - publish: {node: b, kind: deploy, type: finished}
  - heal: all
