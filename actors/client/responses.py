"""Building query parameters from a filter, and decoding a node's responses."""

import re
from contextlib import suppress

from msgspec import Raw, Struct, ValidationError, convert

from feedmesh.actors.events.decoding import decode_envelope, decode_json
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.responses import Refusal

# AgentX reports a task that it has accepted, to run later, as an error that starts with `__queued__:`. Each
# node that forwarded the task adds a prefix.
_QUEUED_ERROR = re.compile(r'(?:(?:mesh fallback failed: )?Peer "[^"]*" /task error: 500: )*(__queued__:.*)')

CLOSED_MESSAGE = "this client's `async with` block has ended"


class NodeError(Exception):
    """A node was unreachable or rejected a request. `status` is the HTTP status, if there was a response."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class RecentResponse(Struct, frozen=True):
    """The response body of `/events/recent` and `/events/history`, and of the route for an agent's events."""

    events: list[Raw]
    gap: bool = False
    omitted: int = 0
    next: str | None = None
    more: bool = False

    @property
    def envelopes(self) -> list[Envelope]:
        return [envelope for envelope in map(decode_envelope, self.events) if envelope]


def parse_queued_status(error: str) -> str | None:
    """Return the status text in `error` if it means that AgentX has queued a task, or else `None`."""
    match = _QUEUED_ERROR.match(error)
    return match[1] if match else None


def build_query(event_filter: Filter) -> dict[str, str]:
    lists = {"kind": event_filter.kinds, "type": event_filter.types, "skip": event_filter.skip}
    query = {name: ",".join(sorted(names)) for name, names in lists.items()}
    query |= {
        "agent": event_filter.agent or "",
        "node": event_filter.node or "",
        "root": event_filter.root or "",
    }
    return {name: value for name, value in query.items() if value}


def make_unreachable_error(url: str, reason: object) -> NodeError:
    return NodeError(f"cannot reach {url}: {reason}")


def decode_response[T](status: int, body: bytes, response_type: type[T]) -> T:
    if not 200 <= status < 300:
        raise make_status_error(status, body)
    try:
        return decode_json(body, response_type)
    except ValueError as error:
        raise _make_decode_error(error) from None


def convert_response[T](response: object, response_type: type[T]) -> T:
    """Convert `response`, which is already decoded from JSON, to `response_type`. Raises `NodeError`."""
    try:
        return convert(response, response_type)
    except ValidationError as error:
        raise _make_decode_error(error) from None


def _make_decode_error(error: Exception) -> NodeError:
    return NodeError(f"unexpected response body ({error}); check that the URL is a node's")


def make_status_error(status: int, body: bytes = b"") -> NodeError:
    with suppress(ValueError):
        return NodeError(f"{decode_json(body, Refusal).error} (HTTP {status})", status)
    return NodeError(f"the node responded with HTTP {status}", status)
