"""Splits a recorded event stream into frames. It shares no code with the node's SSE parser."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from feedmesh.sim.trace.records import Wrote


class RecordedFrame(NamedTuple):
    """One SSE frame of a feedmesh or AgentX stream, which has each field at most once."""

    t: float  # when its last byte was written
    text: bytes  # without the blank line that ends it
    fields: dict[bytes, bytes]


def parse_fields(frame_text: bytes) -> dict[bytes, bytes]:
    return dict(line.partition(b": ")[::2] for line in frame_text.split(b"\n"))


def iter_frames(chunks: Iterable[Wrote]) -> Iterator[RecordedFrame]:
    partial_frame = b""
    for chunk in chunks:
        *texts, partial_frame = (partial_frame + chunk.data).split(b"\n\n")
        for text in texts:
            yield RecordedFrame(chunk.t, text, parse_fields(text))


def convert_message_to_sse(message: bytes) -> bytes:
    """Return the SSE frames that have the same gap, events and cursor as a message of `/events/ws`."""
    fields = msgspec.json.decode(message)
    frames = [b"event: envelope\ndata: " + msgspec.json.encode(event) for event in fields["events"]]
    if "gap" in fields:
        data = msgspec.json.encode({"reason": fields["gap"], "peer": fields.get("peer")})
        frames.insert(0, b"event: gap\ndata: " + data)
    return b"\n\n".join(frames or [b": ping"]) + f"\nid: {fields['cursor']}\n\n".encode()
