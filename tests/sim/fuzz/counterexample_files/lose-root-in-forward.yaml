name: lose root in forward
seed: 16
network: {latency: 20ms..200ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
  b:
    events: {ringSize: 20}
    agents: {coder: {}, tester: {steps: 3}, deployer: {takes: 8s, maxConcurrent: 1}}
    workflows:
      deploy: {steps: [{agent: deployer, message: Deploy it, peer: a, timeout: 5s}, {waitFor: go}]}
steps:
  - run: {node: b, workflow: deploy}
