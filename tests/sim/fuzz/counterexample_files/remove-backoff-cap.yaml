name: remove backoff cap
seed: 66
network: {latency: 20ms..200ms, split: true}
limits: {backlogBytes: 1048576}
nodes:
  a:
  c:
    events: {ringSize: 1000}
    agents: {coder: {fails: true}, tester: {steps: 3}}
    workflows:
      release:
        steps: [{agent: coder, message: Build it, peer: a}, {waitFor: go, timeout: 30s}, {agent: coder, message: Build it, peer: a}]
      review: {steps: [{userTask: Sign off}, {sleep: 10s}]}
steps:
  - stop: a
  - wait: 1m29s990ms
