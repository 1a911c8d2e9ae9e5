"""The feed's frames as server-sent events, and the response headers that announce them."""

from collections.abc import Container

import msgspec
from msgspec import Struct

from feedmesh.actors.events import sse
from feedmesh.actors.events.decoding import decode_envelope, decode_json
from feedmesh.actors.events.envelope import Id
from feedmesh.actors.feed import (
    FEED_HEADER,
    EventsFrame,
    FeedFrame,
    GapFrame,
    GapReason,
    HeartbeatFrame,
    OpeningFrame,
    OtherFrame,
    StreamKind,
)

RESUMABLE_HEADER = "x-feedmesh-feed"

ServerFrame = OpeningFrame | EventsFrame | GapFrame | HeartbeatFrame


class _EventId(Struct):
    id: Id


def detect_stream_kind(header_names: Container[str]) -> StreamKind:
    if FEED_HEADER not in header_names:
        return StreamKind.NO_FEED
    return StreamKind.RESUMABLE if RESUMABLE_HEADER in header_names else StreamKind.AGENTX


def encode_frame(frame: ServerFrame) -> bytes:
    id_line = f"id: {frame.cursor}\n" if frame.cursor else ""
    match frame:
        case OpeningFrame(node):
            # Some SSE clients ignore the `id:` of a frame with no data field. This field is empty and has no
            # colon, so a script that decodes every `data:` line skips it.
            text = f": feed {node}\n{id_line}event: cursor\ndata\n\n"
        case EventsFrame(events):
            blocks = [f"event: envelope\ndata: {msgspec.json.encode(event).decode()}\n\n" for event in events]
            text = "".join([*blocks[:-1], id_line, blocks[-1]])
        case GapFrame(reason, peer=peer):
            data = msgspec.json.encode({"reason": reason} | ({} if peer is None else {"peer": peer})).decode()
            text = f"{id_line}event: gap\ndata: {data}\n\n"
        case HeartbeatFrame():
            text = f": ping\n{id_line}\n"
    return text.encode()


def decode_frame(frame: sse.Frame) -> list[FeedFrame]:
    """Decode one SSE frame. The result has two items if the comment `feed <name>` shares it with an event."""
    cursor = frame.id.decode(errors="replace") if frame.id else None
    comments = frame.comment.decode(errors="replace").split("\n") if frame.comment else []
    names = [comment.removeprefix("feed ") for comment in comments if comment.startswith("feed ")]
    opening: list[FeedFrame] = [OpeningFrame(names[0], cursor)] if names else []
    if frame.data is None:
        return opening or [HeartbeatFrame(cursor)]
    if frame.event == b"envelope":
        return [*opening, decode_event(frame.data, cursor)]
    if frame.event == b"gap":
        try:
            fields = decode_json(frame.data, dict[str, object])
        except ValueError:
            fields = {}
        return [*opening, decode_gap(fields.get("reason"), fields.get("peer"), cursor)]
    return opening or [OtherFrame(frame.event.decode(errors="replace"), cursor)]


def decode_event(document: bytes, cursor: str | None = None) -> EventsFrame | GapFrame:
    if event := decode_envelope(document):
        return EventsFrame((event,), cursor)
    try:
        return GapFrame(GapReason.MALFORMED, cursor, decode_json(document, _EventId).id)
    except ValueError:
        return GapFrame(GapReason.MALFORMED, cursor)


def decode_gap(reason: object, peer: object, cursor: str | None = None) -> GapFrame:
    """A server sends only three reasons. Any other value is still a gap."""
    if reason == GapReason.UPSTREAM and isinstance(peer, str):
        return GapFrame(GapReason.UPSTREAM, cursor, peer=peer)
    is_known = reason in (GapReason.EVICTED, GapReason.RESTARTED)
    return GapFrame(GapReason(str(reason)) if is_known else GapReason.UNKNOWN, cursor)
