"""One ASGI request and its response.

The body is read only when the handler requests it, and a disconnect cancels a stream but never a handler.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

import trio
from hypercorn.typing import ASGISendCallable, WWWScope

from feedmesh.transport.budget import BudgetExceededError, estimate_json_bytes
from feedmesh.transport.http.connection import BYTES_PER_INPUT_BYTE, ServerConnection
from feedmesh.transport.interface import (
    MAX_BODY_BYTES,
    WEBSOCKET,
    BodyIncompleteError,
    BodyTooLargeError,
    BodyWriter,
    Response,
    TransportError,
    Upgrade,
)
from feedmesh.transport.routing import make_retry_response

# The minimum upload rate. A slower request body times out, so that it cannot keep a connection open forever.
_MIN_BYTES_PER_S = 4096

# A body up to this size is read with its head, so that the handler of a small request never waits for it.
_MAX_UNREQUESTED_BYTES = 4096

# How long to drain an unread request body. Closing while the client is still sending resets the connection,
# which can discard the error response.
_LINGER_S = 2.0

# A body that is sent with its head is copied, so a larger one is written in parts of `_WRITE_BYTES`.
_MAX_SINGLE_WRITE_BYTES = 512 * 1024
_WRITE_BYTES = 64 * 1024

# The time limit for sending a response that exceeds its caller's memory budget but cannot be rejected.
_OVER_BUDGET_TIMEOUT_S = 1.0


class RequestDispatcher(Protocol):
    """The methods that an exchange calls on the app: routing and error reporting."""

    def on_error(self, error: Exception) -> None: ...

    async def dispatch(
        self, method: str, scope: WWWScope, read_body: Callable[[], Awaitable[bytes]]
    ) -> Response | Upgrade: ...


class HttpExchange:
    """Reads one request's body on demand, dispatches the request, and sends the response."""

    def __init__(self, dispatcher: RequestDispatcher, scope: Any) -> None:
        self._scope = scope
        self._dispatcher = dispatcher
        self._connection = ServerConnection.from_scope(scope)
        self._body: bytes | None = None
        self._body_chunks: list[bytes] = []
        self._body_size = 0
        self._reserved_body_size = 0
        self._budget_error: BudgetExceededError | None = None
        self._body_requested = trio.Event()
        self._body_ended = trio.Event()  # the body is complete, or the client has disconnected
        self._body_is_complete = False
        self._is_disconnected = False
        # Most requests need neither scope, and cancelling one is a measurable part of a small request's cost.
        self._read_scope: trio.CancelScope | None = None
        self._stream_scope: trio.CancelScope | None = None
        self._responded = False

    async def handle_message(self, message: Any) -> None:
        """Take a part of the request body, or the disconnect that ends every exchange.

        This runs in the connection's task, so while it waits, further input stays in the socket.
        """
        if message["type"] == "http.disconnect":
            self._is_disconnected = True
            self._body_requested.set()  # resumes the connection's task
            self._body_ended.set()
            if self._stream_scope:
                self._stream_scope.cancel()
        elif not message["more_body"]:
            self._body_is_complete = True
            self._body_ended.set()
        else:
            chunk_size = len(message["body"])
            self._append_body_chunk(message.pop("body"))
            if self._read_scope:
                await self._extend_read(self._read_scope, chunk_size)
            elif self._body_size > _MAX_UNREQUESTED_BYTES:
                await self._body_requested.wait()

    async def run(self, send: ASGISendCallable) -> None:
        method = self._scope["method"]
        # Only a real handshake may reach a `WEBSOCKET` route, not an HTTP request with that method name.
        route_method = method.lower() if method == WEBSOCKET else method
        response = await self._dispatcher.dispatch(route_method, self._scope, self._read_body_once)
        assert isinstance(response, Response)
        self._responded = True
        self._body_requested.set()
        self._body, self._body_chunks = None, []
        response, timeout_s = await self._reserve_response(response, method)
        try:
            if timeout_s is None:  # a cancel scope is a measurable part of a small request's cost
                await self._write_response(response, method, send)
            else:
                with trio.move_on_after(timeout_s):  # a cancelled write resets the connection
                    await self._write_response(response, method, send)
        except* TransportError:
            self._connection.reset()
        except* Exception as errors:
            self._dispatcher.on_error(errors)
            self._connection.reset()

    async def _reserve_response(self, response: Response, method: str) -> tuple[Response, float | None]:
        """Reserve memory for `response`. Return the response to send, and the time limit for sending it."""
        if isinstance(response.body, bytes):
            try:
                await self._connection.reserve_memory(len(response.body), wait=False)
            except BudgetExceededError as error:
                if method in ("GET", "HEAD"):
                    return make_retry_response(error), _LINGER_S + _OVER_BUDGET_TIMEOUT_S
                # The request has taken effect, so it must not be reported as rejected.
                self._connection.record_allocation(len(response.body))
                return response, _OVER_BUDGET_TIMEOUT_S
        return response, None

    async def _reserve_body(self, size: int) -> None:
        await self._connection.reserve_memory(size * BYTES_PER_INPUT_BYTE)
        self._reserved_body_size = size

    async def _extend_read(self, read_scope: trio.CancelScope, chunk_size: int) -> None:
        """Extend the deadline, and the reservation of a body with no `Content-Length`; or else end the read."""
        read_scope.deadline = min(
            read_scope.deadline + chunk_size / _MIN_BYTES_PER_S, self._get_read_deadline()
        )
        if self._body_size > MAX_BODY_BYTES:
            read_scope.cancel()
        elif self._body_size > self._reserved_body_size and self._body_chunks:
            try:
                await self._reserve_body(self._body_size)
            except BudgetExceededError as error:
                self._budget_error = error
                read_scope.cancel()

    def _get_read_deadline(self) -> float:
        return trio.current_time() + self._connection.timeout_s

    def _append_body_chunk(self, chunk: bytes) -> None:
        self._body_size += len(chunk)
        if self._body_size <= MAX_BODY_BYTES and not self._responded:
            self._body_chunks.append(chunk)

    async def _read_body_once(self) -> bytes:
        if self._body is None:
            self._body = await self._read_body(int(dict(self._scope["headers"]).get(b"content-length", 0)))
        return self._body

    async def _read_body(self, content_length: int) -> bytes:
        if content_length <= MAX_BODY_BYTES and not self._body_ended.is_set():
            await self._reserve_body(content_length)
            self._body_requested.set()
            with trio.move_on_at(self._get_read_deadline()) as self._read_scope:
                await self._body_ended.wait()
        if max(content_length, self._body_size) > MAX_BODY_BYTES:
            raise BodyTooLargeError
        if self._budget_error or not self._body_is_complete:
            raise self._budget_error or BodyIncompleteError
        body, self._body_chunks = b"".join(self._body_chunks), []
        await self._connection.reserve_memory(estimate_json_bytes(body))
        return body

    async def _write_response(self, response: Response, method: str, send: ASGISendCallable) -> None:
        start: Any = {"type": "http.response.start", **encode_response_head(response)}
        if isinstance(response.body, bytes):
            self._connection.buffering = method != "HEAD" and bool(response.body)  # send in one packet
            await send(start)
            self._connection.buffering = False
            if self._body_ended.is_set() and len(response.body) <= _MAX_SINGLE_WRITE_BYTES:
                return await send({"type": "http.response.body", "body": response.body, "more_body": False})
            await _send_body(response.body, send)
        elif not await self._stream_body(start, response.body, method, send):
            return self._connection.close()
        if not self._body_ended.is_set():
            with trio.move_on_after(_LINGER_S):
                await self._body_ended.wait()
        return await send({"type": "http.response.body", "body": b"", "more_body": False})

    async def _stream_body(
        self, start: Any, write_body: BodyWriter, method: str, send: ASGISendCallable
    ) -> bool:
        """Send the head `start` and run `write_body`. Return whether the response can be completed."""
        scope = self._stream_scope = trio.CancelScope()
        try:
            await send(start)
        except TransportError:
            scope.cancel()
        if method == "HEAD" or self._is_disconnected:
            scope.cancel()
        with scope:  # the writer starts even if this is cancelled, so that it can clean up
            await write_body(partial(_send_chunk, scope, send))
        return not self._connection.closed and (method == "HEAD" or not scope.cancel_called)


async def _send_chunk(stream_scope: trio.CancelScope, send: ASGISendCallable, data: bytes) -> None:
    if stream_scope.cancel_called or not data:
        await trio.lowlevel.checkpoint()
        return
    try:
        await _send_body(data, send)
    except TransportError:
        stream_scope.cancel()
        await trio.lowlevel.checkpoint()


async def _send_body(data: bytes, send: ASGISendCallable) -> None:
    part_size = _WRITE_BYTES if len(data) > _MAX_SINGLE_WRITE_BYTES else _MAX_SINGLE_WRITE_BYTES
    for offset in range(0, len(data), part_size):
        await send(
            {"type": "http.response.body", "body": data[offset : offset + part_size], "more_body": True}
        )


def encode_response_head(response: Response) -> dict[str, Any]:
    headers = [(name.lower().encode(), value.encode()) for name, value in response.headers.items()]
    if isinstance(response.body, bytes) and response.status not in (204, 304):
        headers.append((b"content-length", b"%d" % len(response.body)))
    return {"status": response.status, "headers": headers}
