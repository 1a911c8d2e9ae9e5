name: demo
defaults:
  events: {history: true}
  mesh:
    # Short enough to watch.
    healthCheck: {interval: 5s, timeout: 2s}
    feed: {heartbeat: 2s, idleTimeout: 10s, answerTimeout: 5s, backoffMax: 2s, oldPeerRetry: 5s}
nodes:
  a:
    node: {defaultAgent: triage}
    agents:
      triage: {takes: 1s}
    workflows:
      release:
        steps:
          - {agent: coder, peer: b, message: Build it}
          - {agent: reviewer, peer: c, message: Review it}
          - {sleep: 2s}
          - {emit: released}
      deploy:
        steps:
          - {userTask: "Deploy {{version}} to production", timeout: 5m}
          - {agent: coder, peer: b, message: "Deploy {{version}}"}
  b:
    events: {ringSize: 20} # as small as c's, so that only the history differs
    agents:
      coder: {takes: 2s, steps: 2}
      oncall:
        subscriptions: [{kinds: [announce], nodes: [a, b, c], delivery: wake, maxPerHour: 60}]
  c:
    events: {history: false, ringSize: 20} # so that a cut of twenty seconds loses something
    agents:
      reviewer: {takes: 1.5s}
steps: []
