name: commit cursor one batch after its events
seed: 11
network: {latency: 20ms..200ms, split: true}
nodes:
  c:
    events: {ringSize: 1000, history: {retention: 40s}}
    agents:
      coder:
        takes: 20s
        steps: 2
        subscriptions: [{kinds: [status, announce], delivery: wake, maxPerHour: 1, nodes: [a, b, c, d]}]
      tester:
        fails: true
        subscriptions: [{kinds: ["task:completed"], delivery: wake, maxPerHour: 1}]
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
  - send: {node: d, agent: coder}
  - wait: 510ms
  - restart: {node: c, crash: true}
