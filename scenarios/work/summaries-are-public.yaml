name: Summaries hold nothing private
about: >-
  Envelopes travel to every peer, so they never contain a prompt, an agent's output or an error's text. Those
  are in the trace, which stays on its node, and which the event's ref leads to.
nodes:
  a: {agents: {coder: {steps: 2, fails: true}}}
  b:
steps:
  - send: {node: a, agent: coder, message: The password is swordfish, as: job}
  - expect: {node: b, type: "task:completed", summary: failed after, root: job, within: 5s}
  - expect: {node: all, summary: swordfish, count: 0}
  - request: {node: a, path: /traces, answer: {traces: [{status: error, originalMessage: swordfish}]}}
