name: Clocks that disagree
about: >-
  The feed orders events by position and runs its timers on a monotonic clock, so wall clocks may be hours
  apart, or jump backwards, with no effect on it.
nodes: [a, b, c]
steps:
  - publish: {node: b, type: first}
  - cut: {from: all, to: b, mode: reset}
  - skew: {node: b, by: -3h}
  - skew: {node: a, by: 1d}
  - publish: {node: b, type: second} # timestamped three hours before the first
  - wait: 5s
  - heal: all
  - expect: {node: all, from: b, kind: status, sequence: [first, second], within: 60s}
  - expect: {node: all, type: "feed:gap", count: 0}
