name: forget stored wakes
seed: 73
network: {latency: 20ms..200ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  a:
  b:
    events: {history: true}
    consumers: {counter: {}}
    agents:
      coder:
        subscriptions: [{kinds: [status, announce], data: {status: ok}, delivery: wake, maxPerHour: 4}]
      tester: {steps: 3, subscriptions: [{kinds: [announce], delivery: wake, maxPerHour: 1}]}
steps:
  - announce: {node: b, by: tester}
  - wait: 11s
  - send: {node: b, agent: coder}
  - announce: b
  - announce: b
  - restart: {node: b, down: 300ms}
