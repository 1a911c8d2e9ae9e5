name: A reload does not wait for a failing disk
about: >-
  While I/O errors block its history, a node still applies each reload and responds to it. The events about
  its peers are dispatched in order once the disk has recovered.
nodes:
  a: {events: {history: true}}
  b:
steps:
  - diskFault: {node: a, ioError: true}
  - publish: b
  - wait: 1s
  - configure: {node: a, set: {peers: []}}
  - configure: {node: a, set: {peers: [b]}}
  - heal: all
  - expect: {node: a, kind: status, count: 1, within: 5s}
  - expect: {node: a, type: removed, count: 1}
  - expect: {node: a, type: added, count: 1}
