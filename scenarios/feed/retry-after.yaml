name: Retry-After delays one attempt
about: A response's Retry-After lengthens only the wait that follows it. Later failures use the normal backoff.
nodes: {a: {}, b: {peers: []}}
steps:
  - wait: 20s
  - proxy: {from: a, to: b, path: /events, status: 503, headers: {retry-after: "10"}, times: 1}
  - wait: 1s
  - cut: {from: a, to: b, mode: reset}
  - wait: 9500ms # the second attempt has been refused
  - heal: all
  - expect: {node: a, type: "feed:up", within: 2s}

  # Turning the feed off and on resets the backoff.
  - cut: {from: a, to: b, mode: reset}
  - wait: 40s
  - configure: {node: a, set: {peers: []}}
  - wait: 1s
  - configure: {node: a, set: {peers: [b]}}
  - wait: 100ms
  - heal: all
  - expect: {node: a, type: "feed:up", count: 2, within: 1s}
