"""One accepted socket, driving hypercorn's HTTP/1.1 and WebSocket protocol.

This replaces hypercorn's `TCPServer`, which shields every write from cancellation. With that class, one
stalled client blocks shutdown indefinitely, and no handler can disconnect it.
"""

import math
import os
import re
import socket
import struct
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Protocol, cast
from wsgiref.handlers import format_date_time

import h11
import trio
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData, Updated
from hypercorn.protocol import events as stream_events
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.protocol.ws_stream import WebsocketBuffer, WSStream
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ASGISendCallable, ConnectionState, WWWScope
from wsproto.events import BytesMessage, CloseConnection, Message
from wsproto.frame_protocol import CloseReason

from feedmesh.transport.budget import (
    BudgetExceededError,
    ByteBudget,
    Reservation,
    estimate_json_bytes,
)
from feedmesh.transport.http.admission import ConnectionTable
from feedmesh.transport.http.errors import describe_error
from feedmesh.transport.http.socket_owner import is_client_same_user
from feedmesh.transport.interface import TransportError

Stream = trio.SocketStream | trio.SSLStream[trio.SocketStream]

# The size of a read grows with the connection's reservation, since a few reads are buffered ahead of a handler.
_MIN_READ_BYTES = 8 * 1024
_MAX_READ_BYTES = 256 * 1024

# TLS copies what it encrypts, and keeps the copy while its client stalls.
_TLS_WRITE_BYTES = 16 * 1024

# What a WebSocket's objects take beyond those of another stream.
_WEBSOCKET_BYTES = 7 * 1024

# The memory reserved for each byte of input until it can be measured: the byte, its copies and its decoding.
BYTES_PER_INPUT_BYTE = 4

# The objects that h11, hypercorn and Quart create for one header, or a route for one item of a query.
_BYTES_PER_HEAD_ITEM = 400

# How long a connection may be idle between requests. A request that races the close is lost, so this is longer
# than clients' pools keep a connection (up to 5 minutes), and is no multiple of a client's flush interval.
KEEP_ALIVE_TIMEOUT_S = 362.5

_ABSOLUTE_TARGET = re.compile(
    rb"https?://((?:[\w.~%-]+|\[[\w:.%]+\])(?::\d*)?)(?:/|(?=\?)|$)(.*)", re.IGNORECASE
)

# Timeout for sending the TLS close_notify alert, which a stalled client would otherwise block.
_CLOSE_TIMEOUT_S = 0.1

_END_OF_MESSAGE = h11.EndOfMessage()
_WORKER_CONTEXT = WorkerContext(None)  # It never changes, since the server does not use hypercorn's shutdown.


class Exchange(Protocol):
    """One HTTP request or WebSocket. It takes and sends ASGI messages."""

    async def handle_message(self, message: Any) -> None: ...

    async def run(self, send: ASGISendCallable) -> None: ...


class ExchangeApp(Protocol):
    """What a connection serves."""

    def create_exchange(self, scope: WWWScope) -> Exchange: ...

    def on_error(self, error: Exception) -> None: ...


class ServerConnection:
    """Passes bytes between one accepted socket and hypercorn's protocol, and enforces its limits."""

    def __init__(self, stream: Stream, config: Config, table: ConnectionTable, budget: ByteBudget) -> None:
        self._stream = stream
        self._socket = (stream.transport_stream if isinstance(stream, trio.SSLStream) else stream).socket
        self._is_tls = isinstance(stream, trio.SSLStream)
        self._config = config
        self._cancel_scope = trio.CancelScope()
        self._write_lock = trio.StrictFIFOLock()
        self._write_buffer = b""
        self.buffering = False  # while true, writes are buffered and sent with the next write
        self.closed = False
        self.caller = ""
        self.is_same_user: bool | None = False
        self._table = table
        self._budget = budget
        self._reservation = Reservation(budget, "")  # for the current request and its response
        self._head_bytes = 0  # the memory of the current request's head, or of the part received so far
        self._message_reservations: list[Reservation] = []  # of unprocessed WebSocket messages
        self._websocket_reservation = Reservation(table.budget, "WebSockets")

    @staticmethod
    def from_scope(scope: WWWScope) -> ServerConnection:
        connection: ServerConnection = scope["state"]["connection"]
        return connection

    @property
    def timeout_s(self) -> float:
        return self._config.keep_alive_timeout

    async def run(self, app: ExchangeApp) -> None:
        try:
            with self._cancel_scope:
                client_address = self._socket.getpeername()[:2]
                self.caller = self._reservation.party = client_address[0]
                self._table.add_connection(self)
                self._cancel_scope.deadline = trio.current_time() + self.timeout_s
                # Wait for a first byte, so that a flood of idle connections costs little.
                if not await self._socket.recv(1, socket.MSG_PEEK):
                    return
                self.is_same_user = is_client_same_user(client_address, self._socket.getsockname()[:2])
                async with trio.open_nursery() as nursery:
                    self._protocol = _Http1Protocol(
                        cast(Any, app),
                        self._config,
                        _WORKER_CONTEXT,
                        cast(Any, _ExchangeSpawner(nursery)),
                        ConnectionState({"connection": self}),
                        self._is_tls,
                        client_address,
                        self._socket.getsockname()[:2],
                        self._handle_protocol_event,
                    )
                    await self._read_until_closed()
        except* OSError, TransportError, h11.LocalProtocolError, UnicodeDecodeError:
            pass  # the client disconnected, or its handshake was malformed
        finally:
            self._table.remove_connection(self)
            for reservation in (self._reservation, self._websocket_reservation, *self._message_reservations):
                reservation.release()
            vars(self).pop("_protocol", None)  # ends a reference cycle, so that the memory is freed at once
            await self._close_stream()

    async def admit_request(self, scope: WWWScope) -> None:
        """Count the request of `scope` against its caller's limits, or raise `BudgetExceededError`."""
        self._table.mark_active(self)
        if scope["type"] == "websocket":
            self._websocket_reservation.set_size(_WEBSOCKET_BYTES)
        headers, query = list(scope["headers"]), scope["query_string"]
        size = len(scope["raw_path"]) + len(query) + sum(len(name) + len(value) for name, value in headers)
        item_count = len(headers) + query.count(b"&") + query.count(b",") + query.count(b"%2")
        self._head_bytes = size * BYTES_PER_INPUT_BYTE + item_count * _BYTES_PER_HEAD_ITEM
        await self.reserve_memory(0, wait=False)

    async def reserve_memory(self, size: int, *, wait: bool = True) -> None:
        """Set the reservation to the request's head plus `size` bytes. Raises `BudgetExceededError`."""
        size = max(0, self._head_bytes + size - self._table.unreserved_bytes)
        if size != self._reservation.size:
            await self._reservation.request_size(size, wait=wait)

    def record_allocation(self, size: int) -> None:
        """Count `size` more bytes that are already allocated and cannot be rejected."""
        self._reservation.set_size(self._reservation.size + size)

    def reserve_message(self, message: bytes) -> None:
        """Count a complete WebSocket message, until the matching call of `release_message`."""
        reservation = Reservation(self._budget, self.caller)
        reservation.set_size(min(estimate_json_bytes(message), self._budget.max_reservation_bytes))
        self._message_reservations.append(reservation)

    def release_message(self) -> None:
        self._message_reservations.pop(0).release()

    def close(self) -> None:
        """Close the socket gracefully: data already written is still delivered."""
        self.closed = True
        self._cancel_scope.cancel()

    def reset(self) -> None:
        """Close the socket with a TCP reset, discarding the data in the kernel's send buffer."""
        with suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    async def _read_until_closed(self) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while await self._receive_data():
                if self._protocol.has_rejected_websocket() or not await self._reserve_partial_input():
                    await self._close_stream()  # the handler still gets the messages before this one
                    break
            else:
                await self._protocol.handle(RawData(b""))
        await self._protocol.handle(Closed())

    async def _receive_data(self) -> bool:
        """Pass one read to the protocol. Return `False` at the end of the stream."""
        read_size = min(max(_MIN_READ_BYTES, self._reservation.size // BYTES_PER_INPUT_BYTE), _MAX_READ_BYTES)
        if data := await self._receive_bytes(read_size):
            if self._protocol.stream is None:
                self._head_bytes += len(data)
            await self._protocol.handle(RawData(bytes(data)))
            if self._head_bytes and self._protocol.stream is None:  # a request's head is incomplete
                head_deadline = trio.current_time() + self.timeout_s
                self._cancel_scope.deadline = min(self._cancel_scope.deadline, head_deadline)
        return bool(data)

    async def _receive_bytes(self, size: int) -> bytes | bytearray:
        # A fast path: the socket is seldom readable yet, and `receive_some` would first fail to read it.
        if not self._is_tls and not self.closed:
            await trio.lowlevel.wait_readable(self._socket)
            with suppress(OSError):
                return os.read(self._socket.fileno(), size)
        return await self._stream.receive_some(size)

    async def _reserve_partial_input(self) -> bool:
        """Reserve memory for an incomplete head or WebSocket message. Return `False` if there is none."""
        stream = self._protocol.stream
        try:
            if stream is None:
                await self.reserve_memory(0, wait=False)
            elif isinstance(stream, WSStream):
                await self.reserve_memory(stream.buffer.length * BYTES_PER_INPUT_BYTE)
        except BudgetExceededError:
            if isinstance(stream, WSStream):
                with trio.move_on_after(_CLOSE_TIMEOUT_S):
                    await stream._send_wsproto_event(CloseConnection(CloseReason.TRY_AGAIN_LATER))
            return False
        return True

    async def _handle_protocol_event(self, event: Event) -> None:
        if type(event) is RawData:
            if self.buffering:
                self._write_buffer += event.data
            elif self._write_buffer:
                data, self._write_buffer = self._write_buffer + event.data, b""
                if unsent_data := self._try_write(data):
                    await self._write_data(unsent_data)
            elif event.data:
                await self._write_data(event.data)
        elif type(event) is Updated:
            self._cancel_scope.deadline = (
                trio.current_time() + KEEP_ALIVE_TIMEOUT_S if event.idle else math.inf
            )
            if event.idle:
                self._table.mark_idle(self)
                self._reservation.release()
                self._head_bytes = 0
        else:
            await self._close_stream()
            await self._protocol.handle(Closed())

    def _try_write(self, data: bytes) -> bytes:
        """A fast path with no checkpoint. Return the part of `data` that the socket did not accept."""
        if not self._is_tls and not self._write_lock.locked():
            with suppress(OSError):  # which `_write_data` then gets too
                return data[os.write(self._socket.fileno(), data) :]
        return data

    def can_write_body(self, h11_connection: h11.Connection) -> bool:
        """Return whether a response's head has been sent, and its body has not ended."""
        return not self._write_buffer and h11_connection.our_state is h11.SEND_BODY

    async def write_body_part(self, event: h11.Data, h11_connection: h11.Connection) -> None:
        """Send `event` with no copy of its data, which the streams of many clients may share."""
        parts: list[bytes | memoryview] = [*(h11_connection.send_with_data_passthrough(event) or ())]
        sent_size = 0
        if not self._is_tls and not self._write_lock.locked():
            with suppress(OSError):  # which `_write_data` then gets too
                sent_size = os.writev(self._socket.fileno(), parts)
        if sent_size == sum(map(len, parts)):
            return await trio.lowlevel.checkpoint()
        if self._is_tls and len(event.data) <= _TLS_WRITE_BYTES:
            parts = [b"".join(parts)]
        for part in parts:
            step = _TLS_WRITE_BYTES if self._is_tls else len(part) or 1
            for offset in range(sent_size, len(part), step):
                await self._write_data(memoryview(part)[offset : offset + step])
            sent_size = max(0, sent_size - len(part))
        return None

    async def _write_data(self, data: bytes | memoryview) -> None:
        try:
            try:
                self._write_lock.acquire_nowait()  # rarely contended; awaiting costs an event loop iteration
            except trio.WouldBlock:
                await self._write_lock.acquire()
            try:
                await self._stream.send_all(data)
            finally:
                self._write_lock.release()
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            self.closed = True
            # For a WebSocket this may be a pong, and raising would discard the messages that follow the ping.
            if not isinstance(self._protocol.stream, WSStream):
                raise TransportError(describe_error(error)) from None
        except trio.Cancelled:
            self.reset()  # `data` may be partially sent, so the connection is unusable
            raise

    async def _close_stream(self) -> None:
        self.closed = True
        with trio.move_on_after(_CLOSE_TIMEOUT_S), suppress(trio.BrokenResourceError, trio.BusyResourceError):
            await self._stream.aclose()
        self._socket.close()


class _ExchangeSpawner:
    """Replaces hypercorn's `TaskGroup`, and passes an exchange its messages by a call instead of a channel.

    With a channel, each exchange would need a second task, and a small request would take twice as long.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery

    async def spawn_app(
        self, app: ExchangeApp, _: Config, scope: WWWScope, send: Callable[[Any], Awaitable[None]]
    ) -> Callable[[Any], Awaitable[None]]:
        exchange = app.create_exchange(scope)
        self._nursery.start_soon(_run_exchange, app, exchange, send, name=scope["path"])
        return exchange.handle_message


async def _run_exchange(app: ExchangeApp, exchange: Exchange, send: Callable[[Any], Awaitable[None]]) -> None:
    try:
        await exchange.run(send)
    except* Exception as errors:
        app.on_error(errors)
    finally:
        await send(None)  # tells hypercorn that the exchange has ended


class _MessageBuffer(WebsocketBuffer):
    """Collects a WebSocket message as UTF-8, so that its size limit counts bytes and not characters."""

    def __init__(self, max_length: int, connection: ServerConnection) -> None:
        super().__init__(max_length)
        self._connection = connection

    def extend(self, event: Message[Any]) -> None:
        super().extend(BytesMessage(event.data.encode()) if isinstance(event.data, str) else event)

    def to_message(self) -> dict[str, Any]:
        message = super().to_message()
        self._connection.reserve_message(message["bytes"])
        return message


class _InvalidTargetError(Exception):
    """The request target is neither a path nor an absolute URL."""


def _normalize_request(request: h11.Request) -> h11.Request:
    """Return `request` with a target in origin form, and without the upgrade offers that the server ignores."""
    target = request.target
    if target.startswith(b"/") and b"upgrade" not in [
        name.lower() for name, _ in request.headers.raw_items()
    ]:
        return request
    headers = list(request.headers)
    ignored_names = {b"sec-websocket-extensions"}  # compression would re-encode each event for each client
    if dict(headers).get(b"sec-websocket-version", b"13") != b"13":
        ignored_names.add(b"upgrade")  # the router then responds with 426 and the supported version
    headers = [header for header in headers if header[0] not in ignored_names]
    if match := _ABSOLUTE_TARGET.fullmatch(target):  # its authority replaces `Host` (RFC 9112, section 3.2.2)
        headers = [(b"host", match[1]), *(header for header in headers if header[0] != b"host")]
        target = b"/" + match[2]
    elif not target.startswith(b"/"):
        raise _InvalidTargetError
    return h11.Request(
        method=request.method, target=target, headers=headers, http_version=request.http_version
    )


@lru_cache(maxsize=256)
def _build_response_head(status: int, headers: tuple[tuple[bytes, bytes], ...], time_s: int) -> h11.Response:
    """Cached, because validating the headers and formatting the date are a tenth of a small request."""
    return h11.Response(status_code=status, headers=[*headers, (b"date", format_date_time(time_s).encode())])


class _Http1Protocol(H11Protocol):
    """Hypercorn's HTTP/1.1 protocol, without HTTP/2 upgrades or WebSocket compression."""

    async def stream_send(self, event: stream_events.Event) -> None:
        if type(event) is stream_events.Response and event.status_code >= 200:
            head = _build_response_head(event.status_code, tuple(event.headers), int(time.time()))
            await self._send_h11_event(head)
        elif type(event) is stream_events.Body:
            connection: ServerConnection = self.connection_state["connection"]
            if isinstance(self.connection, h11.Connection) and connection.can_write_body(self.connection):
                await connection.write_body_part(h11.Data(event.data), self.connection)
            else:
                await self._send_h11_event(h11.Data(event.data))
        elif type(event) is stream_events.EndBody:
            await self._send_h11_event(_END_OF_MESSAGE)
        elif type(event) is stream_events.StreamClosed:
            await self._maybe_recycle()
        else:
            await super().stream_send(event)

    async def _check_protocol(self, event: h11.Request) -> None:
        """Ignore HTTP/2 upgrades: resetting one stalled stream's connection must not affect others."""

    async def _create_stream(self, request: h11.Request) -> None:
        try:
            request = _normalize_request(request)
        except _InvalidTargetError:
            await self._send_error_response(400)
            raise TransportError("invalid request target") from None
        await super()._create_stream(request)
        if isinstance(self.stream, WSStream):
            self.stream.buffer = _MessageBuffer(
                self.stream.buffer.max_length, self.connection_state["connection"]
            )

    def has_rejected_websocket(self) -> bool:
        """Return whether hypercorn has rejected an invalid handshake or an oversized message.

        It reports the error to the client but then keeps reading, so the caller must close the connection.
        """
        stream = self.stream
        return isinstance(stream, WSStream) and (
            stream.closed or stream.buffer.length > stream.buffer.max_length
        )
