name: A pull in the same instant as a publish
about: >-
  The ring appends an event shortly after the bus has dispatched it. A pull that came in between used to leave
  that event for the next page. The fuzzer found this.
nodes:
  b: {agents: {tester: {subscriptions: [{kinds: ["*"]}]}}}
steps:
  - pull: {node: b, agent: tester}
  - pull: {node: b, agent: tester}
  - pull: {node: b, agent: tester}
  - publish: {node: b, background: true}
  - pull: {node: b, agent: tester}
  - expect: {node: b, kind: status, count: 1, within: 1s}
