name: An AgentX peer crashes between the stream and the page
about: >-
  The stream of the old boot still delivers an event, but the new boot serves the page. So the earlier event is
  lost, and a gap replaces it.
seed: 8
network: {latency: 1ms}
nodes:
  a:
  b: {version: agentx-0.55}
steps:
  - crash: a
  - publish: b
  - start: a
  - wait: 4ms
  - crash: b
