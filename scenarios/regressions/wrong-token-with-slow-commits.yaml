name: A token is rejected while a feed:down is being committed
about: >-
  The feed:down is about a reset connection. The 401 comes after its publication and before its dispatch, so the
  reason need not mention it.
seed: 68
nodes:
  a: {events: {history: true}}
  b: {version: agentx-0.55}
steps:
  - diskFault: {node: a, latency: 11s}
  - restart: {node: a, crash: true}
  - proxy: {from: a, to: b, token: wrong, path: /events}
  - wait: 1m5s
