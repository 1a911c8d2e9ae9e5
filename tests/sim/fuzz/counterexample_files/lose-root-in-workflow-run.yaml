name: lose root in workflow run
seed: 9
network: {latency: 1ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a: {workflows: {review: {steps: [{waitFor: go}]}}}
steps:
  - run: {node: a, workflow: review}
