name: A history evicts events of a boot before a downgrade
about: >-
  The follower reads the events of b's second feedmesh boot from the third one, which has evicted the oldest of
  them. That the second boot still had them in its ring when it stopped does not matter.
seed: 3
nodes:
  a:
  b:
    events: {history: {maxSize: 8KiB}}
    consumers: {counter: {}}
    agents: {coder: {steps: 3}}
    workflows: {release: {steps: [{sleep: 10s}]}}
steps:
  - upgrade: {node: b, to: agentx-0.50}
  - upgrade: {node: b}
  - send: {node: b, agent: coder}
  - run: {node: b, workflow: release}
  - signal: {node: b, name: go}
  - wait: 1s
  - upgrade: {node: b, to: agentx-0.55}
  - upgrade: {node: b}
