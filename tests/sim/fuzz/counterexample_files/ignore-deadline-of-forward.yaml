name: ignore deadline of forward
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
  - cut: {from: a, to: c, mode: reset}
  - heal: {from: a, to: c}
  - wait: 5s
  - cut: {from: a, to: c, mode: reset}
  - heal: {from: a, to: c}
  - wait: 5s
  - run: {node: a, workflow: deploy}
  - run: {node: a, workflow: deploy}
  - wait: 1s
  - restart: {node: a, down: 20s, crash: true}
  - publish: {node: a, count: 41}
