name: Nobody relays
about: >-
  A follower asks each peer only for the events that it published itself. So there are no loops and no
  duplicates, and the price is that an event does not find its way around a broken link.
nodes: [a, b, c]
steps:
  - partition: {groups: [[a], [c]], mode: reset} # b is in neither group, and reaches both
  - publish: {node: c, summary: from c}
  - expect: {node: b, summary: from c, count: 1, within: 1s}
  - expect: {node: a, summary: from c, count: 0, for: 30s}

  - heal: all
  - expect: {node: a, summary: from c, count: 1, within: 60s}
  - expect: {node: all, summary: from c, count: 1, for: 10s}
