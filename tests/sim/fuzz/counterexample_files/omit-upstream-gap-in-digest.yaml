name: omit upstream gap in digest
seed: 32
network: {split: true}
nodes:
  a:
    agents:
      reporter:
        builtin: echo
        subscriptions: [{kinds: [announce], data: {status: ok}, delivery: digest}]
  b: {events: {ringSize: 1}}
steps:
  - restart: a
  - publish: b
  - wait: 1s
  - send: {node: a, agent: reporter}
