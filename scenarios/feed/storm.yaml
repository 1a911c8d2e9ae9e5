name: Five nodes in a storm
about: >-
  Steady traffic while partitions and restarts strike at random. No step specifies what should happen: the
  guarantees are checked all the same. Try it with --seeds 100.
defaults:
  events: {ringSize: 20}
nodes: 5
steps:
  - repeat:
      times: 3
      steps:
        - partition: {random: 2, mode: reset}
        - publish: {node: all, count: 12, every: 1s}
        - restart: {node: random, crash: true}
        - heal: all
        - wait: 10s
