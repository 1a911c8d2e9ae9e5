name: run redelivered message
seed: 2
network: {latency: 1ms, split: true}
limits: {pageEvents: 8, sendBytes: 1500}
nodes:
  a:
    events: {ringSize: 20}
    agents:
      coder: {steps: 3, subscriptions: [{kinds: [status, announce]}]}
      tester: {subscriptions: [{kinds: ["task:completed"]}]}
      deployer: {takes: 8s, maxConcurrent: 1}
    workflows:
      deploy: {steps: [{agent: deployer, message: Deploy it, peer: c, timeout: 5s}, {waitFor: go}]}
  c:
    peers: [a]
    events: {ringSize: 101}
    agents:
      coder: {takes: 20s, steps: 2, subscriptions: [{kinds: [status, announce]}]}
      tester: {subscriptions: [{kinds: ["task:completed"]}]}
      deployer: {takes: 8s, maxConcurrent: 1}
    workflows:
      deploy: {steps: [{agent: deployer, message: Deploy it, peer: a, timeout: 5s}, {waitFor: go}]}
steps:
  - message: {node: a, agent: deployer, id: fuzzed-work-2}
  - wait: 7s
  - message: {node: a, agent: deployer, id: fuzzed-work-2}
