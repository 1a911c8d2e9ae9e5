name: deliver before first cursor is saved
about: Written by hand, since a generated example hits this window by chance and misses it after a small change.
nodes: {a: {peers: []}, b: {peers: []}}
steps:
  - publish: b
  - configure: {node: a, set: {peers: [b]}}
  - wait: 100ms
  - crash: a
  - publish: b
  - restart: b
  - start: a
