name: Pending wakes are bounded
about: Beyond the limit, a burst's wakes are skipped and logged, so that it cannot load the store.
limits: {pendingWakes: 2}
nodes:
  a:
    agents:
      coder: {subscriptions: [{kinds: [status], delivery: wake, maxPerHour: 2}]}
      slow: {takes: 10m, maxConcurrent: 1, subscriptions: [{kinds: [vote], delivery: wake, maxPerHour: 60}]}
steps:
  - publish: {node: a, count: 5}
  - expect: {node: a, log: "skipped: too many wakes waiting (3 times)", count: 1, within: 1s}
  - expect: {node: a, type: "task:completed", count: 2, within: 5s}
  - publish: {node: a, count: 5} # the hourly limit is checked first
  - expect: {node: a, log: "skipped: hourly limit reached (5 times)", count: 1, within: 1s}

  # An agent's unfinished tasks count toward the limit too.
  - publish: {node: a, kind: vote, count: 3, every: 1s}
  - expect: {node: a, log: "wake of slow skipped: too many wakes waiting", count: 1, within: 1s}
