name: Recent events after a gap in a feed
about: >-
  /events/recent reports an upstream gap if it lies in the range that the response covers. A search for the
  feed:gap event finds it even after the ring has evicted it.
nodes:
  a: {events: {ringSize: 6}}
  b: {peers: []}
steps:
  - publish: {node: a, as: before}
  - wait: 1s
  - injectFrame: {from: a, to: b, frame: malformed}
  - wait: 1s
  - publish: {node: a, as: after}
  - wait: 1s
  - publish: {node: a, count: 2}
  - request: {node: a, path: "/events/recent?kind=status", answer: {gap: true}}
  - request: {node: a, path: "/events/recent?kind=status&origin=local", answer: {gap: null}}
  - request: {node: a, path: "/events/recent?kind=status&limit=2", answer: {gap: null}}
  - request: {node: a, path: "/events/recent?kind=status&limit=1&since={before}", answer: {gap: true}}
  - request: {node: a, path: "/events/recent?kind=status&since={before.at}", answer: {gap: true}}
  - request: {node: a, path: "/events/recent?kind=status&since={after}", answer: {gap: null}}
  - request: {node: a, path: "/events/recent?kind=status&since={after.at}", answer: {gap: null}}
  - request: &search {node: a, path: "/events/recent?type=feed:gap", answer: {events: [{type: "feed:gap"}]}}
  - request: {node: a, path: "/events/recent?type=feed:gap", as: gaps}
  - request: {node: a, path: "/events/recent?since={gaps/events/0/id}", answer: {gap: null}}
  - request: {node: a, path: "/events/recent?since={gaps/events/0/at}", answer: {gap: null}}

  # The gap is now the newest evicted event.
  - publish: {node: b, count: 3}
  - wait: 1s
  - request: *search
  - request: {node: a, path: "/events/recent?kind=status", answer: {gap: null}}
  - request: {node: a, path: "/events/recent?kind=vote", answer: {events: []}}
  - request: {node: a, path: "/events/recent?kind=mesh", answer: {events: [{type: "feed:gap"}]}}
  - request: {node: a, path: "/events/recent?type=feed:gap&origin=local", answer: {events: [{}]}}
  - request: {node: a, path: /events/recent, answer: {events: [{kind: status}, {}, {}, {}, {}, {}]}}
  - request: {node: a, path: "/events/recent?kind=status,mesh", answer: {events: [{kind: mesh}, {}, {}, {}, {}, {}, {}]}}
  - request: {node: a, path: "/events/recent?kind=status,mesh&limit=6", answer: {events: [{kind: status}, {}, {}, {}, {}, {}]}}
  - request: {node: a, path: "/events/recent?kind=status,mesh&since={before.at}", answer: {gap: true}}

  # An id is found in either window: a peer's event in the shared one, and an older own event in the other.
  - publish: {node: b, as: remote}
  - wait: 1s
  - request: {node: a, path: "/events/recent?since={remote}", answer: {events: [], gap: null}}
  - publish: {node: b, count: 6}
  - wait: 1s
  - request: {node: a, path: "/events/recent?origin=local&since={after}", answer: {events: [{}, {}], gap: null}}
  - publish: {node: a, count: 6}
  - request: {node: a, path: "/events/recent?type=feed:gap&origin=local", answer: {events: []}}
