name: A laptop sleeps and wakes
about: >-
  a is suspended for five minutes. b reports it down, because a's connections stay open but silent. When a
  resumes, it receives what b published meanwhile, and b reports it up.
nodes: [a, b]
steps:
  - pause: {node: a, duration: 5m}
    background: true
  - publish: {node: b, count: 3}
  - expect: {node: a, from: b, kind: status, count: 0, for: 4m}
  - expect: {node: a, from: b, kind: status, count: 3, within: 2m}
  - expect: {node: b, from: b, type: "feed:*", sequence: ["feed:down", "feed:up"], within: 60s}
