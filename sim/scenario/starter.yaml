# yaml-language-server: $schema=scenario.schema.json
name: My scenario
about: b publishes while it is cut off, and a catches up afterwards.
seed: 1

defaults: # settings for every node
  events: {history: true, ringSize: 1000} # try false and 3, and a emits feed:gap

nodes:
  a:
  b: {version: feedmesh} # or agentx-0.55, agentx-0.54, agentx-0.50

steps:
  - partition: [[a], [b]]
  - publish: {node: b, count: 5}
  - wait: 2m
  - heal: all
  - expect: {node: a, from: b, kind: status, count: 5, within: 60s}
  - expect: {node: a, from: a, type: "feed:*", peer: b, sequence: ["feed:down", "feed:up"]}
