name: skip cursor save on stop
seed: 59
network: {latency: 20ms..200ms, split: true}
nodes:
  a: {workflows: {deploy: {steps: [{agent: deployer, message: Deploy it, peer: b}]}}}
  b:
    version: agentx-0.55
    agents: {coder: {fails: true}, tester: {}, deployer: {takes: 8s, maxConcurrent: 1}}
    workflows: {deploy: {steps: [{agent: deployer, message: Deploy it, timeout: 1m}, {waitFor: go}]}}
steps:
  - run: {node: a, workflow: deploy, as: fuzzed-work-3}
  - wait: 510ms
  - restart: {node: a, set: {node: {name: a}}}
