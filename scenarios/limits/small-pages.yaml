name: Upstream gaps in small pages
about: >-
  A stream is cut into pages by count and by size. Wherever a cut falls, each reader gets every match and every
  upstream gap once, both live and in a replay, over SSE and WebSocket.
limits: {pageEvents: 3, sendBytes: 700}
nodes:
  a:
  b: {peers: []}
steps:
  - startReader: {node: a, kind: status}
  - startReader: {node: a, kind: vote}
  - startReader: {node: a, kind: vote, origin: local, from: outside}
  - startReader: {node: a, origin: local, from: outside}
  - startReader: {node: a, websocket: true}
  - startReader: {node: a, reconnect: 1s}
  - startReader: {node: a, kind: status, reconnect: 1s, websocket: true}
  - repeat:
      times: 4
      steps:
        - publish: {node: b, count: 7}
        - injectFrame: {from: a, to: b, frame: malformed}
        - publish: {node: a, count: 2}
        - wait: 1500ms
  - startReader: {node: a, cursor: start}
  - startReader: {node: a, cursor: start, kind: mesh, websocket: true}
  - startReader: {node: a, cursor: start, kind: status, reconnect: 1s}
  - expect: {node: a, type: "feed:gap", count: 4}
