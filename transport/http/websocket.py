"""The server side of a WebSocket, on ASGI."""

from contextlib import suppress
from typing import Any

import h11
import trio
from hypercorn.typing import ASGISendCallable

from feedmesh.transport import error_messages
from feedmesh.transport.http.connection import ServerConnection
from feedmesh.transport.http.exchange import RequestDispatcher, encode_response_head
from feedmesh.transport.interface import WEBSOCKET, CloseStatus, Response, TransportError, Upgrade

_NORMAL_CLOSURE = CloseStatus(1000)
_GOING_AWAY = CloseStatus(1001, "the server is stopping")
_INTERNAL_ERROR = CloseStatus(1011, "internal error")

# Timeout for sending the close frame, which a stalled client would otherwise block.
_CLOSE_TIMEOUT_S = 0.1


class WebSocketExchange:
    """Dispatches one WebSocket handshake, then runs the route's WebSocket handler or sends its rejection."""

    def __init__(self, dispatcher: RequestDispatcher, scope: Any) -> None:
        self._scope = scope
        self._dispatcher = dispatcher
        self._connection = ServerConnection.from_scope(scope)
        # Messages can be large, so buffer only one and leave the rest in the socket.
        self._send_channel, self._receive_channel = trio.open_memory_channel[bytes](1)

    async def handle_message(self, message: Any) -> None:
        """This runs in the connection's task, so a handler that only sends still detects the close."""
        if message["type"] == "websocket.receive":
            await self._send_channel.send(message.pop("bytes") or b"")
        elif message["type"] == "websocket.disconnect":
            self._send_channel.close()
            self._connection.closed = True

    async def run(self, send: ASGISendCallable) -> None:
        try:
            response = await self._dispatcher.dispatch(WEBSOCKET, self._scope, _read_empty_body)
            if isinstance(response, Upgrade):
                await self._run_websocket_handler(response, send)
            else:
                await _reject_handshake(response, send)
        except* TransportError, h11.LocalProtocolError:
            pass  # the client disconnected, or violated the protocol during the handshake
        except* Exception as errors:
            self._dispatcher.on_error(errors)
        self._connection.close()

    async def _run_websocket_handler(self, upgrade: Upgrade, send: ASGISendCallable) -> None:
        with suppress(TransportError):  # the handler must start even then, so that it can clean up
            await send({"type": "websocket.accept", "headers": [], "subprotocol": upgrade.subprotocol})
        messages = _ServerMessageStream(send, self._receive_channel, self._connection)
        status = _GOING_AWAY  # unless the handler ends before it is cancelled
        try:
            status = await upgrade.handle_websocket(messages) or _NORMAL_CLOSURE
        except Exception:
            status = _INTERNAL_ERROR
            raise
        finally:
            if not self._connection.closed:
                with trio.move_on_after(_CLOSE_TIMEOUT_S, shield=True), suppress(TransportError):
                    await send({"type": "websocket.close", "code": status.code, "reason": status.reason})


class _ServerMessageStream:
    """Adapts an ASGI WebSocket to `MessageStream`."""

    def __init__(
        self,
        send: ASGISendCallable,
        receive_channel: trio.MemoryReceiveChannel[bytes],
        connection: ServerConnection,
    ) -> None:
        self._receive_channel = receive_channel
        self._send = send
        self._connection = connection
        self._has_unreleased_message = False

    async def send(self, message: str) -> None:
        if self._connection.closed:
            await trio.lowlevel.checkpoint()
            raise TransportError(error_messages.CONNECTION_CLOSED)
        await self._send({"type": "websocket.send", "bytes": None, "text": message})

    async def receive(self) -> str:
        if self._has_unreleased_message:  # the handler has finished with the previous message
            self._has_unreleased_message = False
            self._connection.release_message()
        try:
            message = await self._receive_channel.receive()
        except trio.EndOfChannel:
            raise TransportError(error_messages.CONNECTION_CLOSED) from None
        self._has_unreleased_message = True
        return message.decode(errors="replace")


async def _read_empty_body() -> bytes:
    return b""


async def _reject_handshake(response: Response, send: ASGISendCallable) -> None:
    assert isinstance(response.body, bytes)
    start: Any = {"type": "websocket.http.response.start", **encode_response_head(response)}
    await send(start)
    await send({"type": "websocket.http.response.body", "body": response.body, "more_body": False})
