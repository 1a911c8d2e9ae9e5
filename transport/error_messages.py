"""Connection error messages shared by both transports. Users see them in `feed:down` events."""

CONNECTION_REFUSED = "connection refused"
CONNECTION_RESET = "connection reset"
CONNECTION_CLOSED = "connection closed"
INVALID_URL = "not an http or https URL"
INVALID_HEADER = "the token, or another header, holds a line break"
NOT_HTTP = "the answer is not HTTP"
