name: The limits on wakes
about: >-
  A subscription wakes its agent at most maxPerHour times in any hour, and once in a root in 24 hours. Both
  limits survive a crash. Each skipped wake is logged and counted, with its reason.
nodes:
  a:
    agents:
      coder:
        subscriptions:
          - {kinds: [announce], match: deploy, delivery: wake, maxPerHour: 2}
          - {kinds: [announce]} # a pull subscription wakes nobody
steps:
  - announce: {node: a, text: lunch}
  - announce: {node: a, text: Deploy 0, by: coder}
  - expect: {node: a, log: "skipped: its own event", count: 1, within: 1s}
  - announce: {node: a, text: Deploy 1, as: first}
  - expect: {node: a, type: "task:completed", count: 1, within: 5s}
  - request: {node: a, path: /mesh/announce, body: {text: Deploy again, rootId: "{first}"}}
  - expect: {node: a, log: "skipped: already in this root", count: 1, within: 1s}
  - request: {node: a, path: /metrics, answer: 'feedmesh_wakes_total{agent="coder"} 1.0'}

  - wait: 20m
  - publish: {node: a, kind: announce, type: announce, summary: Deploy 2, count: 3}
  - expect: {node: a, log: "skipped: hourly limit reached (2 times)", count: 1, within: 5s}
  - request: {node: a, path: /metrics, answer: 'reason="hourly limit reached"} 2.0'}
  - restart: {node: a, crash: true}
  - wait: 39m
  - announce: {node: a, text: Deploy 3}
  - expect: {node: a, type: "task:started", count: 2, for: 2m}
  - announce: {node: a, text: Deploy 4} # over an hour after the first wake
  - announce: {node: a, text: Deploy 5}
  - wait: 5s
  - expect: {node: a, type: "task:started", count: 3}

  # The wall clock advances during a suspend, although timers do not.
  - skew: {node: a, by: 23h}
  - request: {node: a, path: /mesh/announce, body: {text: Deploy again, rootId: "{first}"}}
  - expect: {node: a, type: "task:started", count: 4, within: 1s}
