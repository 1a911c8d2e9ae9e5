"""The client side of `/events/ws`: opening the connection and detecting an idle timeout."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import msgspec

from feedmesh.actors import feed
from feedmesh.actors.client.messages import SOCKET_PATH, EventsMessage
from feedmesh.actors.feed_sse import decode_gap
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.actors.settings import FeedSettings, Seconds
from feedmesh.transport import MessageStream, TransportError
from feedmesh.transport.concurrency import get_async_library

# Clients are often interactive, so their maximum reconnect backoff is shorter than a peer's.
CLIENT_FEED_SETTINGS = FeedSettings(backoff_max_s=Seconds(5))

_MAX_MISSED_HEARTBEATS = 3


class EventSocket:
    """Sends and receives JSON messages. `receive` raises `TransportError` after several missed heartbeats."""

    opening: EventsMessage

    def __init__(self, messages: MessageStream) -> None:
        self._messages = messages
        self.heartbeat_s = CLIENT_FEED_SETTINGS.heartbeat_s

    @property
    def idle_timeout_s(self) -> Seconds:
        return Seconds(_MAX_MISSED_HEARTBEATS * self.heartbeat_s)

    async def send(self, message: object) -> None:
        await self._messages.send(msgspec.json.encode(message).decode())

    async def receive[T](self, message_type: type[T]) -> T:
        with get_async_library().move_on_after(self.idle_timeout_s):
            try:
                return msgspec.json.decode(await self._messages.receive(), type=message_type)
            except msgspec.DecodeError as error:
                raise TransportError(f"cannot decode a WebSocket message: {error}") from None
        raise TransportError(f"idle timeout: {_MAX_MISSED_HEARTBEATS} consecutive heartbeats were missed")


class SocketFeedStream:
    """Converts the messages of an `EventSocket` to the frames of the feed."""

    requested_delay_s = 0.0
    is_mid_frame = False

    def __init__(self, socket: EventSocket) -> None:
        self.result: feed.StreamResult = feed.StreamOpened(feed.StreamKind.RESUMABLE)
        self._socket = socket
        self._is_opening_read = False

    async def read_frames(self) -> feed.FramesReceived:
        if not self._is_opening_read:
            self._is_opening_read, opening = True, self._socket.opening
            return feed.FramesReceived((feed.OpeningFrame(opening.node or "", opening.cursor),))
        message = await self._socket.receive(EventsMessage)
        gaps = [decode_gap(message.gap, message.peer)] if message.gap else []
        events = [feed.EventsFrame(tuple(message.events))] if message.events else []
        return feed.FramesReceived((*gaps, *events, feed.HeartbeatFrame(message.cursor)))


@asynccontextmanager
async def open_socket(peer_client: PeerClient, query: Mapping[str, str]) -> AsyncIterator[EventSocket]:
    with get_async_library().move_on_after(CLIENT_FEED_SETTINGS.answer_timeout_s) as open_timeout:
        async with peer_client.client.open_socket(
            peer_client.build_url(SOCKET_PATH, query), peer_client.headers
        ) as messages:
            socket = EventSocket(messages)
            socket.opening = await socket.receive(EventsMessage)
            socket.heartbeat_s = Seconds(socket.opening.heartbeat or socket.heartbeat_s)
            open_timeout.deadline = float("inf")
            yield socket
            return
    raise TransportError(f"timed out after {CLIENT_FEED_SETTINGS.answer_timeout_s:g} s opening {SOCKET_PATH}")
