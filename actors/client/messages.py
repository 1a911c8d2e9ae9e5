"""The messages of `/events/ws`. Each WebSocket text message is one JSON object."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from feedmesh.actors.events.envelope import DraftFields, Envelope

SOCKET_PATH = "/events/ws"

# A browser that sends its token as a subprotocol also offers this non-secret one for the server to select.
SUBPROTOCOL = "feedmesh"


class PublishMessage(Struct, frozen=True):
    """Client to node. The events are published atomically. Messages are acknowledged in the order sent."""

    publish: Sequence[DraftFields]
    seq: Any = None


class AckMessage(Struct, frozen=True, omit_defaults=True):
    ack: Any  # the `seq` of the acknowledged message
    ids: list[str] | None = None
    error: str | None = None


class EventsMessage(Struct, frozen=True, omit_defaults=True):
    """Node to client. The first one opens the stream; a later one with no events or gap is a heartbeat."""

    events: list[Envelope]
    cursor: str
    gap: str | None = None  # `evicted`, `restarted` or `upstream`
    node: str | None = None  # `node` and `heartbeat` are set in the first message only
    heartbeat: float | None = None  # seconds
    peer: str | None = None  # for `upstream`
