name: accept repeated frames
seed: 29
network: {split: true}
limits: {pageEvents: 8, sendBytes: 1500, backlogBytes: 1048576}
nodes: [a, c]
steps:
  - injectFrame: {from: a, to: c, frame: repeated}
