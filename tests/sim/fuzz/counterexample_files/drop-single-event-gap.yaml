name: drop single event gap
seed: 66
network: {latency: 20ms..200ms, split: true}
limits: {backlogBytes: 1048576}
nodes:
  a:
    events: {ringSize: 20}
    agents: {coder: {steps: 3}, tester: {}}
    workflows:
      release:
        steps: [{agent: coder, message: Build it, peer: c}, {agent: coder, message: Build it}]
      review: {steps: [{userTask: Sign off}, {sleep: 10s, if: unset}]}
  c:
    events: {ringSize: 1000}
    agents: {coder: {fails: true}, tester: {steps: 3}}
    workflows:
      release:
        steps: [{agent: coder, message: Build it, peer: a}, {waitFor: go, timeout: 30s}, {agent: coder, message: Build it, peer: a}]
      review: {steps: [{userTask: Sign off}, {sleep: 10s}]}
steps:
  - wait: 44s990ms
  - stop: a
  - publish: {node: c, count: 1000}
  - wait: 45s
