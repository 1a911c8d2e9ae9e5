name: acknowledge before commit
seed: 9
network: {latency: 1ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
    agents:
      coder:
        fails: true
        subscriptions: [{kinds: [status, announce], delivery: wake, maxPerHour: 2}]
      tester:
        fails: true
        subscriptions: [{kinds: ["*"], delivery: wake, maxPerHour: 1, nodes: [a, b]}]
    workflows:
      release:
        steps: [{sleep: 10s, if: unset}, {waitFor: go, timeout: 30s}, {waitFor: go, timeout: 30s}]
      review: {steps: [{userTask: Sign off}, {waitFor: go}]}
steps:
  - run: {node: a, workflow: review, as: fuzzed-run-2}
  - restart: {node: a, crash: true}
