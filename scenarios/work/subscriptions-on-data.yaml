name: A subscription that matches on data
about: >-
  An event matches only if its data has every listed name with that value. On a node with a history, a pull finds
  such events on disk too.
nodes:
  a:
    events: {history: true, ringSize: 2}
    agents:
      coder:
        subscriptions:
          - {kinds: [deploy], data: {env: prod, ok: false}, delivery: wake}
          - {kinds: [vote], match: release}
      supervisor: {subscriptions: [{kinds: ["task:completed"], agents: [coder], delivery: wake}]}
      auditor: {subscriptions: [{kinds: ["*"], data: {env: test}}]}
steps:
  - publish: {node: a, kind: deploy, summary: no data}
  - publish: {node: a, kind: deploy, summary: one name, data: {env: prod}}
  - publish: {node: a, kind: deploy, summary: other value, data: {env: test, ok: false}}
  - publish: {node: a, kind: deploy, summary: failed, data: {env: prod, ok: false}, as: failed}
  - publish: {node: a, kind: vote, summary: Release it}
  - publish: {node: a, kind: vote, summary: lunch}
  - wait: 5s
  - expect: {node: a, type: "task:started", agent: coder, count: 1}
  - request: {node: a, path: "/traces?agentId=supervisor", answer: {traces: [{originalMessage: "\nref: "}]}}
  - expect: {node: a, type: "task:started", parent: failed}
  - request: {node: a, path: "/traces?agentId=coder", answer: {traces: [{originalMessage: 'data: {"env":"prod","ok":false}'}]}}
  - request: {node: a, path: /agents/coder/events, answer: {events: [{summary: failed}, {summary: Release it}]}}
  - request: {node: a, path: /agents/auditor/events, answer: {events: [{summary: other value}]}}
