"""The limits of a WebSocket client, under either event loop."""

# Far larger than any message that a node sends, but it bounds the memory that a server can make a client use.
MAX_MESSAGE_CHARS = 64 * 1024 * 1024
READ_BYTES = 256 * 1024

# Timeout for the closing handshake, which an unresponsive server would never complete.
CLOSE_TIMEOUT_S = 0.5
