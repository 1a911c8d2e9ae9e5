"""`/events/ws`: sends the resumable event stream, and receives and acknowledges publishes."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import trio

from feedmesh.actors.client.messages import (
    SOCKET_PATH,
    SUBPROTOCOL,
    AckMessage,
    EventsMessage,
    PublishMessage,
)
from feedmesh.actors.events.bus import Bus
from feedmesh.actors.events.decoding import MAX_REQUEST_VALUES
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.gaps import UPSTREAM
from feedmesh.actors.events.stepwise_decoding import decode_json_in_steps
from feedmesh.actors.history import History
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.readers import Page, ReaderRegistry
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.server.access import Access, AccessControl
from feedmesh.actors.server.endpoint import EndpointList, HttpError
from feedmesh.actors.server.publish_throttle import PublishThrottle
from feedmesh.actors.server.query import parse_choice
from feedmesh.actors.server.routes.events import publish_drafts
from feedmesh.actors.server.routes.streams import STREAM_QUERY, parse_stream_request
from feedmesh.transport import WEBSOCKET, CloseStatus, MessageStream, Request, TransportError, Upgrade

ENDPOINTS = EndpointList()

_QUERY = {**STREAM_QUERY, "events": "`none`, to publish only."}
_MATCH_NOTHING = Filter(node="")  # no node has that name

_ACCESS_REVOKED = CloseStatus(1008, "access was revoked")
_TRY_AGAIN_LATER = CloseStatus(1013, "a stream limit was reached: resume from the last cursor")

_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, slots=True)
class WebSocketEncoder:
    """Encodes each page as an `EventsMessage`. The first has the node's name and heartbeat interval."""

    node: str
    heartbeat_s: float

    def __call__(self, page: Page) -> bytes:
        if page.opening:
            return _encode(EventsMessage([], str(page.cursor), node=self.node, heartbeat=self.heartbeat_s))
        if page.upstream_peer is not None:
            return _encode(EventsMessage([], str(page.cursor), UPSTREAM, peer=page.upstream_peer))
        return _encode(EventsMessage(list(page.batch.envelopes), str(page.cursor), page.gap))


def _select_access(request: Request) -> Access:
    return Access.PUBLISH if request.query.get("events") == "none" else Access.READ


@ENDPOINTS.register(
    WEBSOCKET, SOCKET_PATH, Access.READ, select_access=_select_access, query=_QUERY, response=None
)
async def upgrade_to_websocket(
    request: Request,
    node: NodeState,
    access: AccessControl,
    bus: Bus,
    history: History,
    readers: ReaderRegistry,
    publish_throttle: PublishThrottle,
) -> Upgrade:
    """Live events and acknowledged publishing, as JSON text messages over one WebSocket.

    Publishing needs the `publish` permission. With `events=none`, that is the only permission needed.
    """
    parse_choice(request, "events", "none")
    required = _select_access(request)
    event_filter, start = parse_stream_request(node, history, readers, request)
    if required is Access.PUBLISH:
        event_filter = _MATCH_NOTHING
    encoder = WebSocketEncoder(node.name, float(node.settings.mesh.feed.heartbeat_s))

    def has_access() -> bool:
        return access.is_allowed(request, required)

    async def handle_websocket(messages: MessageStream) -> CloseStatus:
        async def send(chunks: list[bytes]) -> None:
            for chunk in chunks:
                await messages.send(chunk.decode())

        async with trio.open_nursery() as nursery:
            nursery.start_soon(
                _handle_publishes, node, access, bus, history, publish_throttle, request, messages
            )
            # After a failed send, `_handle_publishes` continues until it has read every message.
            with suppress(TransportError):
                await readers.serve_reader(
                    event_filter, start, encoder, send, has_access, request.remote_address, copies_pages=True
                )
                nursery.cancel_scope.cancel()
        return _TRY_AGAIN_LATER if has_access() else _ACCESS_REVOKED

    offered = map(str.strip, request.headers.get("sec-websocket-protocol", "").split(","))
    return Upgrade(handle_websocket, SUBPROTOCOL if SUBPROTOCOL in offered else None)


async def _handle_publishes(
    node: NodeState,
    access: AccessControl,
    bus: Bus,
    history: History,
    publish_throttle: PublishThrottle,
    request: Request,
    messages: MessageStream,
) -> None:
    while True:
        message = (await messages.receive()).encode()
        try:
            if not access.is_allowed(request, Access.PUBLISH):
                raise HttpError(403, access.describe_denial(request, Access.PUBLISH))
            block_count = history.check_writable()
            async with publish_throttle.throttle_request(message):
                publish_request = await decode_json_in_steps(message, PublishMessage, MAX_REQUEST_VALUES)
                ack = AckMessage(
                    publish_request.seq, ids=await publish_drafts(node, bus, history, publish_request.publish)
                )
            await history.confirm_events(block_count)
        except (HttpError, ValueError, StoreError) as error:
            ack = AckMessage(await _find_sequence_number(message), error=str(error))
        with suppress(TransportError):  # Messages that arrived before the close are still published.
            await messages.send(_encode(ack).decode())


async def _find_sequence_number(message: bytes) -> Any:
    """Return the `seq` field of a rejected message, or `None` if it cannot be read."""
    with suppress(ValueError):
        return (await decode_json_in_steps(message, dict[str, Any], MAX_REQUEST_VALUES)).get("seq")
    return None
