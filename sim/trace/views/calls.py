"""One connection, from request to close."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from feedmesh.sim.trace.records import Answered, Closed, Delivered, Handled, Heard, Opened, Wrote
from feedmesh.sim.trace.views.machines import Boot

# Quotes inside JSON strings are escaped, so this matches only `id` fields, in SSE frames and in JSON pages.
_ID_PATTERN = re.compile(rb'"id": ?"([^"]+)"')


@dataclass(eq=False, slots=True)
class Call:
    """The records of one HTTP request and its response, with the process at each end."""

    opened: Opened
    caller: Boot | None  # the process on the source machine, if that machine is a node
    caller_bus_length: int  # the length of that machine's bus when the request was sent
    handled: Handled | None = None
    server: Boot | None = None
    bus_length_at_request: int = 0  # the length of the target's bus
    response_sent: Answered | None = None
    bus_length_at_response: int = 0
    response_received: Heard | None = None
    written_chunks: list[Wrote] = field(default_factory=list)
    delivered_chunks: list[Delivered] = field(default_factory=list)
    closed: Closed | None = None  # by the client

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.opened.query))

    @property
    def status(self) -> int | None:
        """The response status, or `None` if there was no response or it came from a proxy."""
        return self.response_sent.status if self.response_sent and not self.response_sent.by_proxy else None

    @property
    def succeeded(self) -> bool:
        return 200 <= (self.status or 0) < 300

    def get_response_header(self, name: str) -> str:
        return self.response_sent.headers.get(name, "") if self.response_sent else ""

    def parse_request_body(self) -> dict[str, Any]:
        return _parse_json_object(self.opened.body)

    def parse_response_body(self) -> dict[str, Any]:
        return _parse_json_object(b"".join(chunk.data for chunk in self.written_chunks))

    def find_chat_id(self) -> str | None:
        """Return the chat id of the task that the request submits, if any."""
        context = self.parse_request_body().get("context")
        return str(context.get("chatId")) if isinstance(context, dict) else None

    def get_delivered_ids(self) -> list[str]:
        """Return the ids of the events that the client received."""
        data = b"".join([chunk.data for chunk in self.delivered_chunks])
        return [event_id.decode(errors="replace") for event_id in _ID_PATTERN.findall(data)]

    def find_first_frame_time(self) -> float | None:
        """Return the time at which the client had received the first complete SSE frame, if it did."""
        tail = b""
        for chunk in self.delivered_chunks:
            tail = tail[-1:] + chunk.data.replace(b"\r", b"")
            if b"\n\n" in tail:
                return chunk.t
        return None

    def is_complete(self) -> bool:
        """Return whether the client received all of a 2xx non-streaming response without an error."""
        sizes = [
            sum(len(chunk.data) for chunk in chunks)
            for chunks in (self.written_chunks, self.delivered_chunks)
        ]
        return self.succeeded and sizes[0] == sizes[1] > 0 and not (self.closed and self.closed.reason)


def _parse_json_object(data: bytes) -> dict[str, Any]:
    """Return an empty dict unless `data` is a JSON object."""
    try:
        return msgspec.json.decode(data, type=dict)
    except ValueError:
        return {}
