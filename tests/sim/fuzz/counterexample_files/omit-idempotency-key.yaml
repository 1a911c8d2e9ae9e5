name: omit idempotency key
seed: 11
network: {latency: 20ms..200ms, split: true}
nodes:
  c:
    workflows:
      release: {steps: [{waitFor: go}, {emit: go}]}
      review: {steps: [{userTask: Sign off}, {agent: coder, message: Build it, peer: d}]}
  d:
    peers: [c]
    events: {ringSize: 101, history: {retention: 40s}}
    consumers: {counter: {}}
    agents:
      coder: {fails: true, subscriptions: [{kinds: [agent], delivery: wake, maxPerHour: 4}]}
      tester:
        subscriptions: [{kinds: ["task:completed"], delivery: wake, maxPerHour: 1, nodes: [a, b, c, d]}]
    workflows:
      release: {steps: [{sleep: 10s, if: unset}]}
      review: {steps: [{userTask: Sign off}, {agent: coder, message: Build it, timeout: 10s}]}
steps:
  - run: {node: c, workflow: review, as: fuzzed-run-2}
  - submit: {node: c, run: fuzzed-run-2}
  - wait: 4ms
  - restart: {node: c, crash: true}
