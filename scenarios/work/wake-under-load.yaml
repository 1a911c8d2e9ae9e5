name: Wakes with a busy agent and a faulty disk
about: >-
  A wake waits for a faulty disk, and is checked again once its record is committed. It waits for a busy
  agent too, even beyond maxQueued.
nodes:
  a:
    agents:
      coder:
        takes: 10s
        maxConcurrent: 1
        maxQueued: 0
        subscriptions: [{kinds: [announce], delivery: wake, maxPerHour: 60}]
steps:
  - send: {node: a, agent: coder}
  - announce: {node: a, as: busy}
  - expect: {node: a, root: busy, type: "task:completed", count: 1, within: 25s}

  # The agent publishes in a root while the disk is full, so that fact is saved later.
  - diskFault: {node: a, full: true}
  - announce: {node: a, by: coder, as: own}
  - request: {node: a, path: /mesh/announce, body: {text: reply, rootId: "{own}"}}
  - announce: {node: a, as: delayed}
  - wait: 10s
  - heal: all
  - expect: {node: a, root: delayed, type: "task:completed", within: 20s}
  - restart: {node: a, crash: true}
  - request: {node: a, path: /mesh/announce, body: {text: reply, rootId: "{own}"}}
  - expect: {node: a, root: own, type: "task:started", count: 0, for: 5s}

  # The agent joins the root while the record of its wake is being committed.
  - diskFault: {node: a, latency: 2s}
  - announce: {node: a, as: joined}
  - wait: 1s
  - request: {node: a, path: /mesh/announce, body: {text: mine, by: coder, rootId: "{joined}"}}
  - expect: {node: a, root: joined, type: "task:started", count: 0, for: 10s}
  - heal: all
  - restart: a
  - expect: {node: a, root: joined, type: "task:started", count: 0, for: 5s}
