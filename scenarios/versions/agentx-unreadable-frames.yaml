name: Unreadable frames from an AgentX peer
about: An unreadable event is a gap on an AgentX stream too, and a repeat of it is not another.
nodes:
  a:
  b: {version: agentx-0.55}
steps:
  - publish: b
  - injectFrame: {from: a, to: b, frame: "event: envelope\ndata: {\"id\": \"broken\"}"}
  - injectFrame: {from: a, to: b, frame: "event: envelope\ndata: {\"id\": \"broken\"}"}
  - injectFrame: {from: a, to: b, frame: "event: gap\ndata: {}"} # AgentX has no such frame
  - wait: 1s
  - expect: {node: a, type: "feed:gap", count: 1}
  - publish: b
  - expect: {node: a, from: b, kind: status, count: 2, within: 1s}

  # After a frame with no id, the follower still resumes from the last id that it read.
  - wait: 20s
  - injectFrame: {from: a, to: b, frame: malformed}
  - expect: {node: a, type: "feed:gap", count: 2, within: 1s}
  - cut: {from: a, to: b, mode: reset}
  - heal: all
  - expect: {node: a, type: "feed:gap", count: 2, for: 20s}
