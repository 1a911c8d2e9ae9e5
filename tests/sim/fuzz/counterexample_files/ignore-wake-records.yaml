name: ignore wake records
seed: 11
network: {latency: 20ms..200ms, split: true}
nodes:
  c:
    agents:
      coder:
        subscriptions: [{kinds: [status, announce], delivery: wake, maxPerHour: 1, nodes: [a, b, c, d]}]
  d:
    peers: [c]
    agents:
      coder: {subscriptions: [{kinds: [agent], delivery: wake, maxPerHour: 4}]}
      tester:
        subscriptions: [{kinds: ["task:completed"], delivery: wake, maxPerHour: 1, nodes: [a, b, c, d]}]
steps:
  - publish: {node: c, count: 21}
