name: The ring overflows
about: >-
  A peer retains only its last ringSize events. A follower that has missed more than that cannot get them all,
  so it emits feed:gap, and then delivers what is left.
defaults:
  events: {ringSize: 10}
nodes:
  a:
  b: {peers: []} # b follows nobody, so it has no feed:down of its own to publish
steps:
  - partition: {groups: [[a], [b]], mode: reset}
  - publish: {node: b, count: 25, every: 200ms}
  - heal: all

  - expect: {node: a, from: b, kind: status, count: 10, within: 60s}
  # The gap replaces the lost events: after feed:up, and before the retained events.
  - expect: {node: a, from: a, type: "feed:*", sequence: ["feed:down", "feed:up", "feed:gap"]}
  - expect: {node: a, summary: event 15, count: 0}
  - expect: {node: a, summary: event 16, count: 1}
