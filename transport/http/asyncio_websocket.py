"""The client side of a WebSocket under asyncio, where trio-websocket does not run. It is built on wsproto."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
import h11
import httpx
import wsproto
from anyio.abc import ByteStream
from wsproto import events

from feedmesh.transport import error_messages
from feedmesh.transport.http.errors import describe_error
from feedmesh.transport.http.websocket_limits import CLOSE_TIMEOUT_S, MAX_MESSAGE_CHARS, READ_BYTES
from feedmesh.transport.interface import MessageStream, TransportError, UpgradeRejectedError

_CONNECTION_ERRORS = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)


@asynccontextmanager
async def open_asyncio_websocket(
    url: httpx.URL, headers: list[tuple[bytes, bytes]], tls: ssl.SSLContext | None
) -> AsyncIterator[MessageStream]:
    host, port = url.raw_host.decode(), url.port or (443 if tls else 80)
    try:
        stream: ByteStream = await (
            anyio.connect_tcp(host, port, ssl_context=tls, tls_standard_compatible=False)
            if tls
            else anyio.connect_tcp(host, port)
        )
    except _CONNECTION_ERRORS as error:
        raise TransportError(describe_error(error)) from None
    try:
        websocket = _AsyncioMessageStream(stream)
        await websocket.perform_handshake(url, headers)
        yield websocket
        with anyio.move_on_after(CLOSE_TIMEOUT_S), suppress(TransportError):
            await websocket.send_event(events.CloseConnection(1000))
    finally:
        await anyio.aclose_forcefully(stream)


class _AsyncioMessageStream:
    """A `MessageStream` on a byte stream. It has no reader task: `receive` also responds to pings."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._connection = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
        self._send_lock = anyio.Lock(fast_acquire=True)
        self._fragments: list[str] = []
        self._fragment_chars = 0

    async def perform_handshake(self, url: httpx.URL, headers: list[tuple[bytes, bytes]]) -> None:
        try:
            await self.send_event(
                events.Request(url.netloc.decode(), url.raw_path.decode(), extra_headers=headers)
            )
            response = await self._receive_event()
        except h11.LocalProtocolError:
            raise TransportError(error_messages.INVALID_HEADER) from None
        except wsproto.utilities.RemoteProtocolError:
            raise TransportError(error_messages.NOT_HTTP) from None
        if isinstance(response, events.RejectConnection):
            raise UpgradeRejectedError(response.status_code)

    async def send(self, message: str) -> None:
        await self.send_event(events.TextMessage(message))

    async def receive(self) -> str:
        while True:
            match event := await self._receive_event():
                case events.Ping():
                    await self.send_event(event.response())
                case events.CloseConnection():
                    await self.send_event(event.response())
                    raise TransportError(error_messages.CONNECTION_CLOSED)
                case events.Message(data=data):
                    self._fragments.append(data if isinstance(data, str) else data.decode(errors="replace"))
                    self._fragment_chars += len(data)
                    if self._fragment_chars > MAX_MESSAGE_CHARS:
                        raise TransportError(f"a WebSocket message is over {MAX_MESSAGE_CHARS >> 20} MiB")
                    if event.message_finished:
                        message, self._fragments, self._fragment_chars = "".join(self._fragments), [], 0
                        return message

    async def send_event(self, event: events.Event) -> None:
        try:
            async with self._send_lock:
                await self._stream.send(self._connection.send(event))
        except (*_CONNECTION_ERRORS, wsproto.utilities.LocalProtocolError) as error:
            raise TransportError(describe_error(error)) from None

    async def _receive_event(self) -> events.Event:
        while (event := next(self._connection.events(), None)) is None:
            try:
                self._connection.receive_data(await self._stream.receive(READ_BYTES))
            except (*_CONNECTION_ERRORS, wsproto.utilities.LocalProtocolError) as error:
                raise TransportError(describe_error(error)) from None
        return event
