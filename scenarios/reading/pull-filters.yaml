name: What a pull selects
about: >-
  A subscription selects by kind, agent, node and text. An agent reads its own events only if it lists itself.
  With a time as since, a gap means that a match after that time was evicted.
nodes:
  a:
    events: {ringSize: 8}
    agents:
      named: {subscriptions: [{kinds: [status], agents: [named, other], nodes: [a]}]}
      any: {subscriptions: [{kinds: [status], agents: ["*"], nodes: ["*"], match: BUILD}]}
  b:
steps:
  - publish: {node: a, agent: named, summary: build one, as: first}
  - wait: 1s
  - publish: {node: a, agent: any, summary: build two}
  - publish: {node: b, agent: other, summary: build three}
  - wait: 1s
  - publish: {node: a, agent: other, summary: four, as: fourth}
  - request: {node: a, path: /agents/named/events, answer: {events: [{summary: one}, {summary: four}]}}
  - request: {node: a, path: /agents/any/events, answer: {events: [{summary: one}, {summary: three}]}}
  - request: {node: a, path: "/agents/named/events?since={first.at}", answer: {events: [{summary: four}], gap: null}}
  - request: {node: a, path: "/agents/named/events?since=unknown", answer: {gap: true}}

  - publish: {node: a, count: 7, kind: agent, type: "task:step"} # only the fourth event is still retained
  - request: {node: a, path: "/agents/named/events?since=2001-01-01", answer: {events: [{summary: four}], gap: true}}
  - request: {node: a, path: "/agents/named/events?since={first.at}", answer: {events: [{summary: four}], gap: null}}
  - request: {node: a, path: "/agents/named/events?since={fourth.at}", answer: {events: [], gap: null}}
  - wait: 1s
  - publish: {node: b, kind: agent, type: "task:step", as: later}
  - request: {node: a, path: "/agents/named/events?since={later.at}", answer: {events: [], gap: null}}
