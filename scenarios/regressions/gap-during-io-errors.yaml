name: A gap waits for the disk while the follower reconnects
about: >-
  I/O errors keep b from committing its feed:gap. By the time it is dispatched, a has restarted again, and b's latest
  connection was refused.
nodes:
  a:
  b: {events: {history: true}}
steps:
  - deleteData: a
  - restart: b
  - diskFault: {node: b, ioError: true}
  - wait: 1s
  - restart: a
