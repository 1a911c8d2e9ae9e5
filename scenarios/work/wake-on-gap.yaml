name: A gap wakes the agents that it concerns
about: >-
  Events that were certainly lost wake each subscription that lists the peer. A possible loss is only a line in
  the agent's next wake, even after a crash.
nodes:
  a:
    events: {history: true}
    agents:
      oncall: {subscriptions: [{kinds: [vote], nodes: [b], match: urgent, delivery: wake, maxPerHour: 60}]}
      other: {subscriptions: [{kinds: [vote], nodes: [c], delivery: wake}]}
      local: {subscriptions: [{kinds: [vote], delivery: wake}]}
      monitor: {subscriptions: [{kinds: ["feed:gap"], data: {reason: restarted}, delivery: wake}]}
  b: {events: {ringSize: 5}, peers: []}
  c: {peers: [b]}
steps:
  - restart: b
  - expect: {node: a, type: "task:completed", agent: monitor, count: 1, within: 30s}
  - expect: {node: a, type: "task:started", count: 1, for: 20s}
  - publish: &urgent {node: b, kind: vote, summary: urgent, agent: oncall} # another agent, since it is on b
  - wait: 2s
  - request: &hasGapLine {node: a, path: "/traces?agentId=oncall&limit=1", answer: missed events of peer b}
  - publish: *urgent
  - wait: 2s
  - request: &hasNoGapLine {node: a, path: "/traces?agentId=oncall&limit=1", answer: 'urgent","finalResponse"'}

  # A gap that no wake has reported survives a crash. One that was reported is not repeated.
  - restart: b
  - expect: {node: a, type: "task:completed", agent: monitor, count: 2, within: 30s}
  - restart: {node: a, crash: true}
  - publish: *urgent
  - wait: 5s
  - request: *hasGapLine
  - restart: {node: a, crash: true}
  - publish: *urgent
  - wait: 5s
  - request: *hasNoGapLine

  # Both a and c miss events of b. The gap of c is an ordinary event on a.
  - wait: 20s
  - partition: {groups: [[a, c], [b]], mode: reset}
  - publish: {node: b, kind: vote, count: 10}
  - heal: all
  - expect: {node: a, type: "task:started", agent: oncall, count: 5, within: 30s}
  - expect: {node: a, type: "task:started", count: 7, for: 10s}
