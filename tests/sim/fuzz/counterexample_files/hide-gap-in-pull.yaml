name: hide gap in pull
seed: 35
network: {latency: 20ms..200ms, split: true}
limits: {pageEvents: 3, indexStepEvents: 2}
nodes:
  c:
    events: {ringSize: 8}
    agents:
      coder: {steps: 3, subscriptions: [{kinds: ["*"]}]}
      tester: {steps: 3, subscriptions: [{kinds: [agent]}]}
steps:
  - pull: {node: c, agent: tester}
  - wait: 490ms
  - wait: 44s990ms
  - publish: {node: c, count: 17, kind: agent, type: "task:step"}
  - wait: 5s
  - wait: 5s
  - pull: {node: c, agent: tester, limit: 2}
