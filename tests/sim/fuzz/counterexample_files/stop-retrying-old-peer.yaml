name: stop retrying old peer
seed: 5
network: {split: true}
limits: {pageEvents: 8, sendBytes: 1500}
nodes:
  a:
  b:
    version: agentx-0.50
    events: {ringSize: 8}
    agents: {coder: {takes: 20s, steps: 2}, tester: {fails: true}}
    workflows:
      release:
        steps: [{waitFor: go, timeout: 30s}, {agent: coder, message: Build it}, {sleep: 10s, if: unset}]
      review: {steps: [{userTask: Sign off}, {emit: go}]}
steps:
  - wait: 9m59s750ms
