"""Rules for `GET /events/recent` and the envelopes that it returns."""

import uuid
from collections.abc import Callable
from datetime import datetime
from typing import Annotated

from msgspec import UNSET, Meta, Raw, UnsetType

from feedmesh.sim.conformance.rules.schemas import (
    RECENT_PATH,
    TOO_BUSY_REASON,
    Event,
    Page,
    Schema,
    fetch_recent,
    fetch_retained_events,
    get_ids,
)
from feedmesh.sim.conformance.target import (
    NotCheckedError,
    Reply,
    RuleViolationError,
    TargetNode,
    make_unique_name,
)

_Name = Annotated[str, Meta(min_length=1, max_length=200)]


class _EnvelopeFields(Schema):
    id: str
    root_id: str
    node: str
    kind: str
    type: str
    at: str
    summary: str
    parent_id: str | UnsetType = UNSET
    agent_id: str | UnsetType = UNSET
    ref: str | UnsetType = UNSET


class _EnvelopeLengths(Schema):
    id: _Name
    node: _Name
    kind: Annotated[str, Meta(min_length=1, max_length=40)]
    type: Annotated[str, Meta(min_length=1, max_length=80)]
    summary: Annotated[str, Meta(max_length=280)] | None = None
    root_id: _Name | None = None
    agent_id: _Name | None = None
    ref: _Name | None = None


class _RawPage(Schema):
    events: list[Raw]


async def _validate_envelopes(target: TargetNode, schema: type[Schema]) -> None:
    reply = (await target.get(RECENT_PATH)).require_offered()
    if not (envelopes := reply.parse_body(_RawPage).events):
        await fetch_retained_events(target)
    for envelope in envelopes:
        try:
            reply.decode(bytes(envelope), schema)
        except RuleViolationError as error:
            raise RuleViolationError(
                f"{error}, in {bytes(envelope).decode(errors='replace')}", reply
            ) from None


async def check_envelope_fields(target: TargetNode) -> None:
    """An envelope has `id`, `rootId`, `node`, `kind`, `type`, `at` and `summary`; unset fields are absent."""
    await _validate_envelopes(target, _EnvelopeFields)


async def check_envelope_lengths(target: TargetNode) -> None:
    """A summary has at most 280 characters, an id or a name 200, a kind 40 and a type 80."""
    await _validate_envelopes(target, _EnvelopeLengths)


def parse_timestamp(text: object) -> float | None:
    try:
        return datetime.fromisoformat(text).timestamp() if isinstance(text, str) and "T" in text else None
    except ValueError, OverflowError:
        return None


async def check_envelope_time(target: TargetNode) -> None:
    """`at` is an ISO 8601 time."""
    await fetch_retained_events(target)
    reply, page = await fetch_recent(target)
    for event in page.events:
        reply.expect(parse_timestamp(event.at) is not None, f"{event.id} has the time {event.at!r}")


async def check_recent_order(target: TargetNode) -> None:
    """`/events/recent` returns `{events}`, oldest first, with no `gap` unless one is a `feed:gap`."""
    reply, page = await fetch_recent(target)
    has_gap_event = any(event.type == "feed:gap" for event in page.events)
    reply.expect(page.gap is not True or has_gap_event, "`gap` is true for a request without `since`")
    # Timestamps are comparable only within one node, whose clock may also have been set back.
    latest: dict[str, float] = {}
    increase_count = decrease_count = 0
    for event in page.events:
        if (at := parse_timestamp(event.at)) is not None:
            previous = latest.get(event.node, at)
            increase_count, decrease_count, latest[event.node] = (
                increase_count + (at > previous),
                decrease_count + (at < previous),
                at,
            )
    if not increase_count and not decrease_count:
        raise NotCheckedError("the node retains no events with different timestamps")
    reply.expect(increase_count >= decrease_count, "the events are ordered newest first")


async def _expect_selection(
    target: TargetNode, snapshot: list[Event], matches: Callable[[Event], object], **query: object
) -> tuple[Reply, Page]:
    """Assert that, of the events in `snapshot`, `query` returns exactly those for which `matches` is true.

    Events that were published or evicted after `snapshot` was taken are ignored.
    """
    reply, page = await fetch_recent(target, **query)
    expected, returned = [event.id for event in snapshot if matches(event)], get_ids(page.events)
    known = set(get_ids(snapshot))
    if [id_ for id_ in returned if id_ in known] != expected:
        known &= set(get_ids(await fetch_retained_events(target)))
        if not known or (query.get("since") in get_ids(snapshot) and query["since"] not in known):
            raise NotCheckedError(TOO_BUSY_REASON)
        retained_expected, retained_returned = known.intersection(expected), known.intersection(returned)
        for event in snapshot:
            if (event.id in retained_expected) != (event.id in retained_returned):
                problem = "is missing" if event.id in retained_expected else "should have been filtered out"
                raise RuleViolationError(f"{event.node}'s {event.type} event {event.id} {problem}", reply)
    return reply, page


async def check_recent_kind(target: TargetNode) -> None:
    """`kind` keeps only the kinds that it lists."""
    events = await fetch_retained_events(target)
    kind, other = events[-1].kind, make_unique_name()
    await _expect_selection(target, events, lambda event: event.kind == kind, kind=f"{other},{kind}")
    await _expect_selection(target, events, lambda _: False, kind=other)


async def check_recent_skip(target: TargetNode) -> None:
    """`skip` omits the types that it lists."""
    events = await fetch_retained_events(target)
    type_, other = events[-1].type, make_unique_name()
    await _expect_selection(target, events, lambda event: event.type != type_, skip=f"{other},{type_}")
    await _expect_selection(target, events, lambda _: True, skip=other)


async def check_recent_agent(target: TargetNode) -> None:
    """`agent` keeps only the events with that `agentId`."""
    events = await fetch_retained_events(target)
    await _expect_selection(target, events, lambda _: False, agent=make_unique_name())
    if agent := next((event.agent_id for event in reversed(events) if event.agent_id), None):
        await _expect_selection(target, events, lambda event: event.agent_id == agent, agent=agent)


async def check_recent_origin(target: TargetNode) -> None:
    """`origin=local` keeps only what the node published itself."""
    events = await fetch_retained_events(target)
    reply, page = await fetch_recent(target, origin="local")
    publishers = sorted({event.node for event in page.events})
    reply.expect(len(publishers) <= 1, f"the response has events from {' and '.join(publishers)}")
    await _expect_selection(target, events, lambda event: event.node in publishers, origin="local")
    if not publishers or all(event.node in publishers for event in events):
        raise NotCheckedError("the node does not retain both its own events and a peer's")


async def check_recent_since_id(target: TargetNode) -> None:
    """`since=<id>` returns the events after that one, with no `gap`."""
    events = await fetch_retained_events(target)
    for index in {len(events) - 1, max(0, len(events) - 3)}:
        later = set(get_ids(events[index + 1 :]))
        since = events[index].id
        reply, page = await _expect_selection(target, events, lambda e: e.id in later, since=since)  # noqa: B023
        reply.expect(page.gap is not True, "`gap` is true")


async def check_recent_since_time(target: TargetNode) -> None:
    """`since=<time>` returns the events after that time. A time in the future gives no `gap`."""
    events = [event for event in await fetch_retained_events(target) if parse_timestamp(event.at) is not None]
    for since in ("2000-01-01T00:00:00Z", *(e.at for e in events[-2:-1]), "2999-01-01T00:00:00.000Z"):

        def is_later(event: Event, since_timestamp: float = parse_timestamp(since) or 0) -> bool:
            return (parse_timestamp(event.at) or 0) > since_timestamp

        reply, page = await _expect_selection(target, events, is_later, since=since)
    # For an earlier time, `gap` correctly reports events that have been evicted.
    reply.expect(page.gap is not True, "`gap` is true for a time in the future")


async def check_recent_gap(target: TargetNode) -> None:
    """An unknown `since` id, as after an eviction or a restart, returns all events with `gap: true`."""
    events = await fetch_retained_events(target, min_count=0)
    reply, page = await _expect_selection(target, events, lambda _: True, since=uuid.uuid4())
    reply.expect(page.gap is True, "the response lacks `gap: true`")


async def check_recent_odd_since(target: TargetNode) -> None:
    """A `since` that is neither an id nor a time is ignored. It may or may not count as a gap."""
    await _expect_selection(target, await fetch_retained_events(target), lambda _: True, since="neither")


async def check_recent_limit(target: TargetNode) -> None:
    """`limit=N` returns the newest N events."""
    events = await fetch_retained_events(target, min_count=2, fetch_all=True)
    limit = min(2, len(events) - 1)
    reply, page = await fetch_recent(target, limit=limit)
    reply.expect(len(page.events) == limit, f"got {len(page.events)} events for limit={limit}")
    older = set(get_ids(events[:-limit])) - set(get_ids(events[-limit:]))
    reply.expect(older.isdisjoint(get_ids(page.events)), "the returned events are not the newest")


async def check_recent_odd_limit(target: TargetNode) -> None:
    """A `limit` that is not a positive number is ignored."""
    events = await fetch_retained_events(target)
    for limit in (0, -1, "many"):
        await _expect_selection(target, events, lambda _: True, limit=limit)
