"""The transport interface: serve a route table, and send a request whose response is a byte stream.

A streamed body is written through a `send` function, never yielded from an async generator. A generator
cannot yield inside a cancel scope, and finalizing one in the garbage collector would make a simulation
nondeterministic.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

lazy import trio

# Large enough for the largest publish (10,000 events).
MAX_BODY_BYTES = 8 * 1024 * 1024

# The pseudo-method of a route that opens a bidirectional message stream.
WEBSOCKET = "WEBSOCKET"

# The method and the pattern of the route that receives every request whose path matches no other route.
FALLBACK = "*"


class TransportError(Exception):
    """The connection could not be established, or it failed. The message is short and contains no secrets."""


class SocketShortageError(TransportError):
    """Descriptors or memory ran out before a connection was made. Nothing was sent, so it is safe to retry."""


class UpgradeRejectedError(TransportError):
    """The server responded to a WebSocket handshake with an HTTP `status` other than 101."""

    def __init__(self, status: int) -> None:
        super().__init__(f"the WebSocket handshake was rejected with HTTP {status}")
        self.status = status


class BodyTooLargeError(Exception):
    """The request body exceeds `MAX_BODY_BYTES`."""


class BodyIncompleteError(Exception):
    """The client stalled or disconnected before it had sent the whole request body."""


@dataclass(slots=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str]  # percent-decoded; the distinct values of a repeated name are joined by commas
    headers: Mapping[str, str]  # names in lower case
    remote_address: str  # the client's IP address
    params: Mapping[str, str]  # the decoded `<name>` parts of the route's pattern
    read_body: Callable[[], Awaitable[bytes]]  # lazy, so a request can be rejected before its body is read
    # Whether the server's user owns the client's socket; `None` if the system cannot report the owner.
    # The simulated network has only one user.
    is_same_user: bool | None = True
    repeated_names: Sequence[str] = ()  # the query parameters that have several distinct values
    query_string: str = ""  # as received


# Writes one chunk of a streamed body. It blocks under backpressure, and can always be cancelled.
SendChunk = Callable[[bytes], Awaitable[None]]

# Writes a whole streamed body. It is always started, and is cancelled when the client disconnects. Cancelling
# a `SendChunk` call resets the connection without draining it, so a stalled client retains no resources.
BodyWriter = Callable[[SendChunk], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | BodyWriter = b""


class MessageStream(Protocol):
    """A bidirectional stream of text messages. Both methods raise `TransportError` once it has closed.

    `receive` first returns every message that arrived before the close.
    """

    async def send(self, message: str) -> None: ...

    async def receive(self) -> str: ...


class CloseStatus(NamedTuple):
    """The status code (RFC 6455, section 7.4) and reason with which a server closes a WebSocket."""

    code: int
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Upgrade:
    """Returned by a `WEBSOCKET` route to accept the handshake.

    The stream closes when `handle_websocket` returns, with the status that it returns or else 1000.
    """

    handle_websocket: Callable[[MessageStream], Awaitable[CloseStatus | None]]
    subprotocol: str | None = None


# A handler runs to completion even if the client disconnects, so that no operation is partially applied. It
# may let `BodyTooLargeError` and `BodyIncompleteError` from `read_body` propagate: they become 413 and 408.
# A `BudgetExceededError`, from there or elsewhere, becomes 429 or 503 with `Retry-After`.
Handler = Callable[[Request], Awaitable[Response | Upgrade]]


class Route(NamedTuple):
    method: str
    pattern: str  # such as `/traces/<id>`; a request may add a trailing slash
    handler: Handler


class TransportServer(Protocol):
    """The server side of a transport."""

    async def serve(self, routes: Sequence[Route], *, task_status: trio.TaskStatus[str]) -> None:
        """Pass the URL to `task_status.started` once listening, then serve `routes` until cancelled.

        Clients cannot delay cancellation. A request that matches no route gets 404 or 405, with a body of
        `{"error": "..."}`.
        """


class ClientResponse(Protocol):
    """A response as the client receives it: the status, the headers and a streamed body."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """Names are in lower case."""

    async def receive(self) -> bytes:
        """Return the next chunk of the body, or `b""` once it is complete. Chunk boundaries are arbitrary.

        Cancelling this call aborts the response: a later call raises `TransportError`.
        """


class TransportClient(Protocol):
    """The client side of a transport. It sets no timeouts and follows no redirects.

    Every failure is raised as a `TransportError`.
    """

    def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> AbstractAsyncContextManager[ClientResponse]:
        """Send a request. Entering waits for the headers; exiting mid-body closes the connection."""

    def open_socket(self, url: str, headers: Mapping[str, str]) -> AbstractAsyncContextManager[MessageStream]:
        """Open a message stream to a `WEBSOCKET` route. The scheme of `url` is `http` or `https`."""
