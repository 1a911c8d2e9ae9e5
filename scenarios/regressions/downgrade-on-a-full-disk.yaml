name: A boot with no history on a full disk
about: >-
  The boot can still empty the history's marker. So after the upgrade, the follower does not get the events of the
  first boot again.
nodes:
  a: {events: {history: true}}
  b:
steps:
  - diskFault: {node: a, full: true}
  - upgrade: {node: a, to: agentx-0.55}
  - wait: 5s
  - upgrade: {node: a}
