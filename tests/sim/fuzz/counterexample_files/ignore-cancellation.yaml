name: ignore cancellation
seed: 14
network: {split: true}
nodes:
  a:
    events: {ringSize: 20, history: true}
    consumers: {counter: {kind: announce}}
    agents:
      coder: {takes: 20s, steps: 2}
      tester: {steps: 3}
      deployer: {takes: 8s, maxConcurrent: 1}
    workflows:
      deploy: {steps: [{agent: deployer, message: Deploy it, peer: c, timeout: 1m}, {waitFor: go}]}
  b:
    events: {ringSize: 5, history: {maxSize: "8KiB"}}
    agents: {coder: {}, tester: {steps: 3}, deployer: {takes: 8s, maxConcurrent: 1}}
    workflows: {deploy: {steps: [{agent: deployer, message: Deploy it, peer: c}, {waitFor: go}]}}
  c:
    events: {ringSize: 8, history: {maxSize: "8KiB"}}
    agents: {coder: {}, tester: {takes: 20s, steps: 2}, deployer: {takes: 8s, maxConcurrent: 1}}
    workflows:
      deploy: {steps: [{agent: deployer, message: Deploy it, peer: b, timeout: 1m}, {waitFor: go}]}
steps:
  - send: {node: a, agent: deployer}
  - send: {node: a, agent: deployer, as: fuzzed-work-2}
  - cancelWork: {node: a, target: fuzzed-work-2}
