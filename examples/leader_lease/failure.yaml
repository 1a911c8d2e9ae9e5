name: A grant arrives after the grantor has let it expire
nodes: [a, b, c]
defaults: {events: {history: true}}
steps:
  - wait: 15s
  - cut: {from: b, to: a}
  - publish: {node: b, kind: lease, type: "lease:request"}
  - wait: 15s
  - publish: {node: a, kind: lease, type: "lease:request"}
