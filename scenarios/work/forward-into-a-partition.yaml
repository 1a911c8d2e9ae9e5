name: A forward into a partition
about: >-
  The forward event records that a task was sent, not that it arrived. A forward is never retried, so a task
  that meets a broken link fails for its caller and does not run later.
nodes:
  a:
  b: {agents: {coder: {}}}
steps:
  - partition: {groups: [[a], [b]], mode: reset}
  - request: {node: a, path: /mesh/task, body: {peer: b, agent: coder, message: Build it}, status: 500}
  - expect: {node: a, type: forward, peer: b, count: 1}

  - heal: all
  - expect: {node: b, from: a, type: forward, within: 60s} # b receives it through the feed
  - expect: {node: b, type: "task:started", count: 0, for: 30s}
