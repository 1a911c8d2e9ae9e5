name: A gap about a third node
about: >-
  A follower requests only its peer's own events, so the peer's upstream gaps are not its losses. A gap frame that
  is not a well-formed upstream gap counts as a gap of the feed.
nodes: {a: {}, b: {peers: []}}
steps:
  - injectFrame: {from: a, to: b, frame: "event: gap\ndata: {\"reason\": \"upstream\", \"peer\": \"c\"}"}
  - expect: {node: a, type: "feed:gap", count: 0, for: 1s}
  - injectFrame: {from: a, to: b, frame: "event: gap\ndata: {\"reason\": \"upstream\"}"}
  - expect: {node: a, type: "feed:gap", summary: cannot be ruled out, count: 1, within: 1s}
  - injectFrame: {from: a, to: b, frame: "event: gap\ndata: {\"reason\": \"evicted\", \"peer\": \"c\"}"}
  - expect: {node: a, type: "feed:gap", summary: no longer holds, count: 1, within: 1s}
