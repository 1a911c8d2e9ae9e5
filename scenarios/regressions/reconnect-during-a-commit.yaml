name: A follower reconnects while it commits an event of the previous stream
about: >
  New skipTypes apply from the next connection. The announcement arrives on the old stream, which then ends,
  so it is not a skipped type even though the new request starts before it is dispatched.
seed: 1
nodes:
  a:
  b: {events: {history: {}}}
steps:
  - configure: {node: b, set: {mesh: {feed: {skipTypes: ["task:step", announce]}}}}
  - wait: 15s
  - announce: a
  - restart: a
  - expect: {node: b, from: a, type: announce, count: 1}
