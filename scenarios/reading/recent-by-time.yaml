name: Recent events by time and by root
about: >-
  With a time as since, /events/recent compares timestamps, although a peer's events can arrive late.
  A limit keeps the newest matches, and omitted counts the rest.
nodes:
  a: {agents: {coder: {subscriptions: [{kinds: [status]}]}}}
  b:
steps:
  - cut: {from: a, to: b, mode: reset}
  - publish: {node: b, summary: late, as: late}
  - publish: {node: b, summary: late, kind: announce, type: announce}
  - wait: 1s
  - publish: {node: a, summary: one, as: one}
  - wait: 1s
  - publish: {node: a, summary: two, as: two}
  - publish: {node: a, summary: three}
  - heal: all
  - expect: {node: a, summary: late, count: 2, within: 30s}
  - request: {node: a, path: /events/publish, body: {kind: status, type: reply, summary: four, rootId: "{one}"}}

  - request:
      node: a
      path: /events/recent?kind=status&since={one.at}
      answer: {events: [{summary: two}, {summary: three}, {summary: four}], gap: null, omitted: null}
  - request:
      node: a
      path: /events/recent?kind=status&since={one.at}&limit=2
      answer: {events: [{summary: three}, {summary: four}], omitted: 1}
  - request:
      node: a
      path: /agents/coder/events?since={one.at}
      answer: {events: [{summary: two}, {summary: three}, {summary: four}]}
  - request: {node: a, path: "/events/recent?kind=status&limit=1", answer: {omitted: null}}
  - request: {node: a, path: "/events/recent?root={one}", answer: {events: [{summary: one}, {summary: four}]}}
  - request: {node: a, path: "/events/recent?root={one}&type=reply", answer: {events: [{summary: four}]}}
  - request: {node: a, path: "/events/recent?root={one}&since={one.at}", answer: {events: [{}], omitted: null}}
  - request: {node: a, path: "/events/recent?root={late}&since={one.at}", answer: {events: []}}
  - request: {node: a, path: "/events?format=envelope&cursor=nonsense", status: 400}
  - request: {node: a, path: "/events?format=envelope&cursor=other.1"}
  - request: {node: a, path: /events} # the legacy stream has no cursor
  - request: {node: a, path: "/events/recent?since=other.1", answer: {gap: true}} # a cursor of another boot
