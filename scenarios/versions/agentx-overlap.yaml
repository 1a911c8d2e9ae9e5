name: Where an AgentX stream and its catch-up overlap
about: >-
  After a gap or at first contact, the stream's first event may be older than the page, so the follower asks whether
  the peer still has it. In other cases it does not ask, and a burst that overflows the peer's ring loses nothing.
network: {latency: 1s}
nodes:
  a: {peers: []}
  b: {version: agentx-0.55, peers: [], events: {ringSize: 2}}
steps:
  # At first contact, a burst comes between the two steps.
  - configure: {node: a, set: {peers: [b]}}
  - wait: 3500ms
  - publish: {node: b, summary: pushed out}
  - publish: {node: b, count: 2, summary: retained}
  - expect: {node: a, summary: retained, count: 2, within: 30s}
  - expect: {node: a, summary: pushed out, count: 0, for: 30s}

  # This burst comes right after a catch-up with no gap.
  - stop: a
  - publish: {node: b, summary: in the page}
  - start: a
  - expect: {node: a, summary: in the page, within: 30s}
  - publish: {node: b, count: 3, summary: first burst}
  - expect: {node: a, summary: first burst, count: 3, within: 2s}

  # This one comes long after a gap, and is dated later than the page.
  - stop: a
  - publish: {node: b, count: 3}
  - start: a
  - expect: {node: a, type: "feed:gap", count: 1, within: 30s}
  - wait: 20s
  - publish: {node: b, count: 3, summary: second burst}
  - expect: {node: a, summary: second burst, count: 3, within: 2s}

  # An event that is dated before the page is checked however late it arrives.
  - stop: a
  - publish: {node: b, count: 3}
  - start: a
  - expect: {node: a, type: "feed:gap", count: 2, within: 30s}
  - wait: 20s
  - injectFrame:
      from: a
      to: b
      frame: |
        event: envelope
        data: {"id": "old", "node": "b", "kind": "status", "type": "status", "at": "2030-01-01T00:00:00.000Z", "summary": "evicted"}
  - expect: {node: a, from: b, summary: evicted, count: 0, for: 20s}
