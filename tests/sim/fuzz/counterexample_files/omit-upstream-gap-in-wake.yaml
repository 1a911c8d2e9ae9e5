name: omit upstream gap in wake
seed: 66
network: {split: true}
limits: {pageEvents: 8, sendBytes: 1500}
nodes:
  a: {agents: {coder: {subscriptions: [{kinds: ["*"], delivery: wake, maxPerHour: 2}]}}}
  b:
    agents:
      coder:
        subscriptions: [{kinds: ["task:completed"], nodes: [a, b], delivery: wake, maxPerHour: 1}]
steps:
  - restart: {node: a, crash: true}
