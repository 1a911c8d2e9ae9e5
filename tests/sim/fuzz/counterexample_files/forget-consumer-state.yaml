name: forget consumer state
seed: 9
network: {latency: 1ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
    events: {ringSize: 8, history: {maxSize: "8KiB"}}
    consumers: {counter: {takes: 0.02}}
    workflows:
      release:
        steps: [{sleep: 10s, if: unset}, {waitFor: go, timeout: 30s}, {waitFor: go, timeout: 30s}]
      review: {steps: [{userTask: Sign off}, {waitFor: go}]}
  b:
    events: {ringSize: 1, history: true}
    agents:
      coder:
        steps: 3
        subscriptions: [{kinds: [agent], delivery: wake, maxPerHour: 1, nodes: [a, b]}]
      tester:
        steps: 3
        subscriptions: [{kinds: ["*"], delivery: wake, maxPerHour: 1, nodes: [a, b]}]
    workflows:
      release: {steps: [{sleep: 10s}]}
      review: {steps: [{userTask: Sign off}, {sleep: 10s}]}
steps:
  - publish: a
  - wait: 1m5s
  - restart: {node: a, crash: true}
  - publish: {node: b, count: 2}
