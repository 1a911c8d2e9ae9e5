name: omit down reason
seed: 79
network: {split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
  b:
    events: {ringSize: 5}
    agents: {coder: {}, tester: {takes: 20s, steps: 2}}
    workflows:
      release:
        steps: [{sleep: 10s}, {waitFor: go}, {agent: coder, message: Build it, timeout: 10s}]
      review: {steps: [{userTask: Sign off}, {sleep: 10s, if: unset}]}
steps:
  - configure: {node: b, set: {auth: {token: another}}}
