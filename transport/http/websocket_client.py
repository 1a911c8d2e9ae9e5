"""The client side of a WebSocket under trio, built on trio-websocket."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import h11
import httpx
import trio
import trio_websocket

from feedmesh.transport import error_messages
from feedmesh.transport.background import open_background_nursery
from feedmesh.transport.http.errors import describe_error
from feedmesh.transport.http.websocket_limits import CLOSE_TIMEOUT_S, MAX_MESSAGE_CHARS, READ_BYTES
from feedmesh.transport.interface import MessageStream, TransportError, UpgradeRejectedError


@asynccontextmanager
async def open_websocket(
    url: httpx.URL, headers: list[tuple[bytes, bytes]], tls: ssl.SSLContext | None
) -> AsyncIterator[MessageStream]:
    stream = await _open_stream(url, tls)
    try:
        async with open_background_nursery() as nursery:
            websocket = await nursery.start(_run_websocket, stream, url, headers)
            yield _ClientMessageStream(websocket)
            with trio.move_on_after(CLOSE_TIMEOUT_S):
                await websocket.aclose()
    finally:
        await trio.aclose_forcefully(stream)


async def _open_stream(url: httpx.URL, tls: ssl.SSLContext | None) -> trio.abc.Stream:
    host = url.raw_host.decode()
    try:
        stream = await trio.open_tcp_stream(host, url.port or (443 if tls else 80))
    except OSError as error:
        raise TransportError(describe_error(error)) from None
    return trio.SSLStream(stream, tls, server_hostname=host, https_compatible=True) if tls else stream


async def _run_websocket(
    stream: trio.abc.Stream,
    url: httpx.URL,
    headers: list[tuple[bytes, bytes]],
    task_status: trio.TaskStatus[trio_websocket.WebSocketConnection],
) -> None:
    """Perform the handshake, then run trio-websocket's reader task until cancelled."""
    checked_stream = _HandshakeCheckingStream(stream)
    try:
        async with open_background_nursery() as nursery:
            websocket = await trio_websocket.wrap_client_stream(
                nursery,
                checked_stream,  # type: ignore[arg-type]
                url.netloc.decode(),
                url.raw_path.decode(),
                extra_headers=headers,
                max_message_size=MAX_MESSAGE_CHARS,
                receive_buffer_size=READ_BYTES,
            )
            checked_stream.handshake_complete = True
            task_status.started(websocket)
            await trio.sleep_forever()
    except h11.LocalProtocolError:
        raise TransportError(error_messages.INVALID_HEADER) from None


class _HandshakeCheckingStream(trio.abc.Stream):
    """Wraps a stream to raise `TransportError` when the handshake fails, where trio-websocket would hang."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._response_head: bytes | None = b""  # `None` once the response headers are complete
        self.handshake_complete = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            await self._stream.send_all(data)
        except trio.BrokenResourceError as error:
            if self._response_head is None:
                raise
            raise TransportError(describe_error(error)) from None

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if self._response_head is None:
            return await self._stream.receive_some(max_bytes)
        try:
            data = await self._stream.receive_some(max_bytes)
        except trio.BrokenResourceError as error:
            raise TransportError(describe_error(error)) from None
        if not data:
            raise TransportError(error_messages.CONNECTION_CLOSED)
        self._response_head += data
        if b"\r\n\r\n" in self._response_head:
            status = self._response_head[len("HTTP/1.1 ") :][:3]
            if status != b"101":  # raise immediately: the body may be an infinite stream
                raise (
                    UpgradeRejectedError(int(status))
                    if status.isdigit()
                    else TransportError(error_messages.NOT_HTTP)
                )
            self._response_head = None
        return data

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        if not self.handshake_complete:  # trio-websocket closes if it cannot parse the handshake
            raise TransportError(error_messages.NOT_HTTP)
        await self._stream.aclose()


class _ClientMessageStream:
    """Adapts a trio-websocket connection to `MessageStream`."""

    def __init__(self, websocket: trio_websocket.WebSocketConnection) -> None:
        self._websocket = websocket

    async def send(self, message: str) -> None:
        try:
            await self._websocket.send_message(message)
        except trio_websocket.ConnectionClosed:
            raise TransportError(error_messages.CONNECTION_CLOSED) from None

    async def receive(self) -> str:
        try:
            message = await self._websocket.get_message()
        except trio_websocket.ConnectionClosed:
            raise TransportError(error_messages.CONNECTION_CLOSED) from None
        return message if isinstance(message, str) else message.decode(errors="replace")
