"""Callbacks for observing network activity. The simulator records its trace through them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

ConnectionSide = Literal["client", "server"]


@dataclass(slots=True, eq=False)
class Call:
    """One connection, which carries one request."""

    id: int  # sequential from 1, in the order that connections are opened
    source: str
    target: str
    method: str
    path: str  # percent-encoded, as is the query
    query: str
    headers: dict[str, str]  # includes a proxy's changes from `on_request_received` onward
    body: bytes
    status: int | None = None  # set before `on_headers_sent`; 101 for a WebSocket
    response_headers: Mapping[str, str] = field(default_factory=dict)
    by_proxy: bool = False  # true if a proxy responded instead of the target


class Observer:
    """A base class of no-op callbacks. Each is called synchronously when its event occurs; none may block."""

    def on_request_sent(self, call: Call) -> None:
        """The client has sent the request."""

    def on_request_received(self, call: Call) -> None:
        """The request has reached the server, whose handler runs next, before any other task."""

    def on_headers_sent(self, call: Call) -> None:
        """The server, or a proxy, has written the status and headers."""

    def on_headers_received(self, call: Call) -> None:
        """The client has received the status and headers."""

    def on_data_sent(self, call: Call, data: bytes) -> None:
        """The server, or a proxy, has written a chunk of the body, or one message."""

    def on_data_received(self, call: Call, data: bytes) -> None:
        """The client has received a chunk of the body, or one message."""

    def on_closed(self, call: Call, end: ConnectionSide, reason: str | None) -> None:
        """The side `end` has closed. Called once per side. `reason` is its error message, if it failed."""
