name: An announcement reaches every node
about: >-
  An announcement is one event, which each peer picks up through its feed. Signed with an agent's id it
  belongs to that agent; any other name goes in front of the text. More than 2,000 characters are refused.
nodes:
  a: {agents: {ops: {}}}
  b:
  c:
steps:
  - announce: {node: a, text: Disks are swapped at ten, by: ops}
  - expect: {node: all, from: a, kind: announce, agent: ops, count: 1, within: 1s}

  - announce: {node: a, text: Lunch is here, by: reception}
  - expect: {node: all, summary: "reception: Lunch is here", count: 1, within: 1s}

  - request: {node: a, path: /mesh/announce, body: {text: "  "}, status: 400}
  - request: {node: a, from: b, path: /mesh/announce, body: {text: Who am I}, status: 401}
  - expect: {node: all, kind: announce, count: 2, for: 5s}
  - expect: {node: a, type: "task:started", count: 0} # it woke nobody: see wake-on-announcement
