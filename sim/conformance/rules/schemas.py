"""Response schemas and helpers shared by the rules. They avoid the node's types, which are under test."""

from typing import Any
from urllib.parse import urlencode

from msgspec import UNSET, Struct, UnsetType

from feedmesh.sim.conformance.target import NotCheckedError, Reply, TargetNode

FEED_PATH = "/events?format=envelope"
RECENT_PATH = "/events/recent"

# The default ring size. Reading a full ring of 100,000 events would take most of a second.
_SAMPLE_SIZE = 1000

TOO_BUSY_REASON = "the node is too busy: events were evicted from its ring during the check"


class Schema(Struct, rename="camel", kw_only=True):
    """Base class for response schemas. Unknown fields are allowed."""


class Event(Schema):
    """A lenient envelope schema, so that one invalid field fails only the `envelope-*` rules."""

    id: str
    node: str
    kind: str
    type: str
    at: Any = None
    summary: Any = None
    root_id: Any = None
    parent_id: Any = None
    agent_id: Any = None
    ref: Any = None


class Page(Schema):
    events: list[Event]
    gap: bool | UnsetType = UNSET


def get_ids(events: list[Event]) -> list[str]:
    return [event.id for event in events]


def add_query(path: str, **query: object) -> str:
    return f"{path}{'&' if '?' in path else '?'}{urlencode(query, safe=',:')}" if query else path


async def fetch_recent(target: TargetNode, **query: object) -> tuple[Reply, Page]:
    reply = (await target.get(add_query(RECENT_PATH, **query))).require_offered()
    return reply, reply.parse_body(Page)


async def fetch_retained_events(
    target: TargetNode, min_count: int = 1, *, fetch_all: bool = False
) -> list[Event]:
    """Return the newest `_SAMPLE_SIZE` events in the node's ring, or all of them if `fetch_all` is set.

    Raises `NotCheckedError` if there are fewer than `min_count`.
    """
    _, page = await (fetch_recent(target) if fetch_all else fetch_recent(target, limit=_SAMPLE_SIZE))
    if len(page.events) < min_count:
        raise NotCheckedError(
            "the node retains too few events" + ("" if target.write else "; --write adds some")
        )
    return page.events


async def require_envelopes(target: TargetNode) -> None:
    """Raise `NotOfferedError` without `/events/recent`. AgentX added it together with envelopes and roots."""
    (await target.get(add_query(RECENT_PATH, limit=1))).require_offered()


def decode_envelopes(stream: Reply) -> list[Event]:
    return [stream.decode(frame.data, Event) for frame in stream.frames if frame.event == b"envelope"]
