name: An AgentX peer that has published nothing
about: >-
  With no event id to resume from, only an empty ring in the same boot proves that nothing was lost. The follower
  infers the boot from the peer's uptime.
nodes:
  a:
  b: {version: agentx-0.55, peers: []}
steps:
  - cut: &cut {from: a, to: b, mode: reset}
  - heal: all
  - expect: {node: a, type: "feed:gap", count: 0, for: 5s}

  # After this restart the uptime is higher than the last one seen, but lower than the time since then.
  - stop: a
  - restart: b
  - wait: 20s
  - start: a
  - expect: {node: a, type: "feed:gap", summary: cannot be ruled out, count: 1, within: 5s}

  # An unknown uptime rules out nothing, at this catch-up and at the next.
  - wait: 20s
  - proxy: {from: a, to: b, path: /health, status: 502}
  - expect: {node: a, type: "feed:gap", count: 2, within: 5s}
  - wait: 20s
  - heal: all
  - cut: *cut
  - heal: all
  - expect: {node: a, type: "feed:gap", count: 3, within: 5s}

  # The ring's size is unknown, so its first event may follow evicted ones.
  - wait: 20s
  - cut: *cut
  - publish: b
  - heal: all
  - expect: {node: a, type: "feed:gap", count: 4, within: 5s}

  # Another name is another boot, whatever the uptime.
  - stop: a
  - restart: {node: b, set: {node: {name: renamed}}}
  - wait: 2m
  - start: a
  - expect: {node: a, type: "feed:gap", summary: it restarted, count: 1, within: 5s}

  # A proxy that caches /health repeats an uptime, which is no sign of a restart.
  - wait: 20s
  - proxy: {from: a, to: b, path: /health, status: 200, body: '{"status": "ok", "uptime": 1000}'}
  - wait: 20s
  - proxy: {from: a, to: b, path: /unused, status: 404} # reconnects
  - expect: {node: a, type: "feed:gap", summary: it restarted, count: 1, for: 5s}
