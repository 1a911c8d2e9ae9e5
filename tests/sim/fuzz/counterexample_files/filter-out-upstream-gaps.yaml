name: filter out upstream gaps
seed: 58
network: {latency: 1ms, split: true}
limits: {backlogBytes: 1048576}
nodes:
  a: {events: {ringSize: 1000}, agents: {coder: {steps: 3}, tester: {steps: 3}}}
  b: {events: {ringSize: 5}, agents: {coder: {}, tester: {fails: true}}}
steps:
  - wait: 5s
  - startReader: {node: b, skip: status, cursor: start, delay: 4s}
  - skew: {node: b, by: -1d1h}
  - publish: {node: a, count: 1000}
  - configure: {node: b, set: {mesh: {feed: {enabled: false}}}}
  - publish: {node: a, count: 7}
  - configure: {node: b, set: {mesh: {feed: {enabled: true}}}}
