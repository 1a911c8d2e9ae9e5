name: Ruling out a loss on an AgentX peer
about: >-
  The follower's last event has left the peer's ring, but the newest event that it saw there at the previous
  catch-up has not. That proves that nothing was lost, if the peer published it or has not restarted.
nodes:
  a:
  b: {version: agentx-0.55, events: {ringSize: 5}, peers: [c]}
  c: {peers: []}
steps:
  - publish: b
  - publish: {node: b, count: 3, kind: agent, type: "task:step"}
  - wait: 20s
  - proxy: {from: a, to: b, path: /health, status: 502} # reconnects; the uptime is unknown
  - wait: 20s
  - publish: {node: b, count: 3, kind: agent, type: "task:step"}
  - cut: {from: a, to: b, mode: reset}
  - heal: all
  - expect: {node: a, type: "feed:gap", count: 0, for: 20s}

  # Now the newest event is from c, so the uptime must rule out a restart.
  - repeat:
      times: 2
      steps:
        - publish: b
        - publish: {node: c, count: 3}
        - wait: 20s
        - cut: {from: a, to: b, mode: reset}
        - heal: all
        - wait: 20s
        - publish: {node: c, count: 3}
        - wait: 1s
        - cut: {from: a, to: b, mode: reset}
        - heal: all
        - expect: {node: a, type: "feed:gap", count: 0, for: 20s}
  - proxy: {from: a, to: b, path: /health, status: 502}
  - expect: {node: a, type: "feed:gap", count: 1, within: 5s}
  - heal: all
