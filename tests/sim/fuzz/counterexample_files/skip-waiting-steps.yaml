name: skip waiting steps
seed: 9
network: {latency: 1ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a: {workflows: {review: {steps: [{userTask: Sign off}, {waitFor: go}]}}}
steps:
  - run: {node: a, workflow: review, as: fuzzed-run-2}
  - submit: {node: a, run: fuzzed-run-2}
