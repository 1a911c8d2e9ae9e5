name: A restart before first contact
about: >-
  A node that stops cleanly before it has reached a peer remembers that. Its next boot reports a gap only if the peer
  has evicted events, or cannot tell. After a crash, contact cannot be ruled out, and a clean stop does not change that.
defaults: {peers: []}
nodes:
  a:
  crashed:
  quiet:
  busy: {events: {ringSize: 3}}
  agentx: {version: agentx-0.55}
steps:
  - publish: {node: busy, count: 5}
  - publish: agentx
  - partition: [[a, crashed], [quiet, busy, agentx]]
  - configure: {node: a, set: {peers: [quiet, busy, agentx]}}
  - configure: {node: crashed, set: {peers: [quiet]}}
  - wait: 1s
  - restart: {node: crashed, crash: true, down: 0s}
  - wait: 1s
  - stop: crashed

  # The stop waits for this slow commit.
  - diskFault: {node: a, latency: 2s}
  - stop: a
  - heal: all
  - start: all
  - wait: 5s
  - expect: {node: a, from: a, type: "feed:gap", peer: quiet, count: 0}
  - expect: {node: a, from: a, type: "feed:gap", peer: busy, count: 1}
  - expect: {node: a, from: a, type: "feed:gap", peer: agentx, count: 1}
  - expect: {node: crashed, type: "feed:gap", count: 1}
