name: Responses that are not the feed
about: >-
  A proxy or another program can answer in a peer's place. The follower reports each such response as an
  outage, with its reason, and takes none for an old peer.
nodes: {a: {}, b: {peers: []}}
defaults:
  mesh: {feed: {backoffMax: 1s}}
steps:
  - proxy: {from: a, to: b, path: /events, status: 200, headers: {content-type: text/event-stream}, body: "event: other\ndata: 1\n\n"}
  - expect: {node: a, log: "down: its stream lacks the x-agentx-feed header", within: 5s}
  - heal: all
  - proxy: {from: a, to: b, path: /events, status: 200, headers: &feed {x-agentx-feed: "1", x-feedmesh-feed: "1"}, body: ": wait\n\n"}
  - expect: {node: a, log: "down: the stream closed before its opening frame", within: 5s}
  - heal: all
  - proxy: {from: a, to: b, path: /events, status: 200, headers: {content-type: text/event-stream}, body: ": feed b\n\n"}
  - expect: {node: a, log: "down: its stream lacks the x-agentx-feed header", count: 2, within: 5s}
  - heal: all
  - proxy: {from: a, to: b, path: /events, status: 200, headers: *feed, body: "event: other\ndata: 1\n\n"}
  - expect: {node: a, log: "down: its stream does not open with the node's name", within: 5s}
  - heal: all
  - proxy: {from: a, to: b, path: /events, status: 200, headers: *feed, body: ": wait\n\n: feed b\n\n"}
  - expect: {node: a, log: "down: its opening frame has no cursor", within: 5s}
  - heal: all
  - proxy: {from: a, to: b, path: /events, status: 200, headers: *feed, body: ": feed \nid: 1\n\n"}
  - expect: {node: a, log: "down: its stream does not open with the node's name", count: 2, within: 5s}
  - heal: all
  - proxy: {from: a, to: b, path: /events, status: 200, headers: {x-agentx-feed: "1", content-encoding: gzip}}
  - expect: {node: a, log: "down: its response is compressed", within: 5s}
  - heal: all
  - proxy: {from: a, to: b, path: /events, status: 400}
  - expect: {node: a, log: "400", within: 5s}
  - heal: all

  # Retry-After lengthens the backoff.
  - configure: {node: a, set: {mesh: {feed: {backoffMax: 20s}}}}
  - expect: {node: a, type: "feed:up", within: 25s}
  - wait: 20s
  - proxy: {from: a, to: b, path: /events, status: 503, headers: {retry-after: "10"}, times: 1}
  - expect: {node: a, type: "feed:up", count: 1, for: 9s}
  - expect: {node: a, type: "feed:up", count: 2, within: 2s}
  - request: {node: a, path: /metrics, answer: 'feedmesh_peer_up{peer="b"} 1.0'}
