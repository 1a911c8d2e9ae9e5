"""Rules for agent-swarm's events API. With `--write`, they store four `tool.start` and `tool.end` events."""

from collections import Counter
from typing import Any, Literal

from msgspec import UNSET, UnsetType

from feedmesh.sim.conformance.rules.recent import parse_timestamp
from feedmesh.sim.conformance.rules.schemas import Schema, add_query
from feedmesh.sim.conformance.target import (
    NotCheckedError,
    Reply,
    TargetNode,
    build_auth_headers,
    make_unique_name,
)

EVENTS_PATH, BATCH_PATH, COUNTS_PATH = "/api/events", "/api/events/batch", "/api/events/counts"
_SAMPLE_EVENT = {"category": "tool", "event": "tool.start", "source": "cli"}
_MAX_BATCH_SIZE = 500
_MAX_LIMIT = 1000


class StoredEvent(Schema):
    id: str
    category: str
    event: str
    status: str
    source: str
    created_at: str
    agent_id: Any = None
    task_id: Any = None
    session_id: Any = None


class _StrictStoredEvent(StoredEvent):
    agent_id: str | UnsetType = UNSET
    task_id: str | UnsetType = UNSET
    session_id: str | UnsetType = UNSET
    parent_event_id: str | UnsetType = UNSET
    numeric_value: float | UnsetType = UNSET
    duration_ms: int | UnsetType = UNSET
    data: dict[str, Any] | UnsetType = UNSET


class _ListResponse(Schema):
    events: list[StoredEvent]


class _StrictListResponse(Schema):
    events: list[_StrictStoredEvent]


class _WriteResponse(Schema):
    success: Literal[True]
    event: dict[str, Any]


class _BatchResponse(Schema):
    success: Literal[True]
    count: int


class _Count(Schema):
    event: str
    count: int


class _Counts(Schema):
    counts: list[_Count]


async def _probe_api_key_headers(target: TargetNode) -> dict[str, str]:
    headers = build_auth_headers(target.api_key)
    reply = (await target.get(add_query(EVENTS_PATH, limit=1), headers)).require_offered()
    if reply.status == 401:
        raise NotCheckedError("the node rejected the given API key" if headers else "needs --api-key")
    return headers


async def _get(target: TargetNode, path: str, **query: object) -> Reply:
    return await target.get(add_query(path, **query), await target.run_once(_probe_api_key_headers))


async def _post(target: TargetNode, path: str, body: object) -> Reply:
    headers = await target.run_once(_probe_api_key_headers)
    target.require_write()
    return await target.post(path, body, headers)


async def list_events(target: TargetNode, **query: object) -> tuple[Reply, list[StoredEvent]]:
    reply = await _get(target, EVENTS_PATH, **query)
    return reply, reply.parse_body(_ListResponse).events


async def require_events(target: TargetNode, min_count: int = 1) -> list[StoredEvent]:
    _, events = await list_events(target)
    if len(events) < min_count:
        raise NotCheckedError(
            "the audit log has too few events" + ("" if target.write else "; --write adds some")
        )
    return events


async def check_audit_key(target: TargetNode) -> None:
    """The audit API returns 401 `{error}` for a missing or wrong key, on the node's own machine too."""
    (await target.get(add_query(EVENTS_PATH, limit=1), build_auth_headers(target.api_key))).require_offered()
    for path in (EVENTS_PATH, COUNTS_PATH):
        for headers in ({}, build_auth_headers(make_unique_name("wrong"))):
            (await target.get(path, headers)).expect_error(401)


async def check_audit_write(target: TargetNode) -> None:
    """A write returns 201 with the stored event: `status` defaults to `ok`, and the node assigns the id."""
    fields = {**_SAMPLE_EVENT, "taskId": make_unique_name(), "durationMs": 0, "data": {"note": None}}
    reply = await _post(target, EVENTS_PATH, {**fields, "id": "mine"})
    event = reply.parse_body(_WriteResponse, 201).event
    for name, value in (fields | {"status": "ok"}).items():
        reply.expect(event.get(name) == value, f"the event's `{name}` is not {value!r}")
    reply.expect(event.get("id") not in (None, "mine"), "the node did not assign an `id`")
    reply, events = await list_events(target, taskId=fields["taskId"])
    reply.expect(event["id"] in [stored.id for stored in events], f"the event {event['id']} is not listed")


async def check_audit_validation(target: TargetNode) -> None:
    """A missing field, an unknown name, a null or a wrong type gets 400 `{error}`."""
    changes: list[dict[str, object]] = [
        {"event": "no.such"},
        {"agentId": None},
        {"durationMs": "1"},
        {"data": []},
    ]
    for body in (
        {"category": "tool", "event": "tool.start"},
        *(_SAMPLE_EVENT | change for change in changes),
    ):
        (await _post(target, EVENTS_PATH, body)).expect_error(400)


async def check_audit_batch(target: TargetNode) -> None:
    """A batch of 1 to 500 events returns 201 with its count, and is stored atomically."""
    task_id = make_unique_name()
    valid_events = [
        _SAMPLE_EVENT | {"taskId": task_id, "event": event}
        for event in ("tool.start", "tool.end", "tool.end")
    ]
    for events in (
        [],
        [valid_events[0], valid_events[0] | {"source": "no-such"}],
        valid_events[:1] * (_MAX_BATCH_SIZE + 1),
    ):
        (await _post(target, BATCH_PATH, {"events": events})).expect_error(400)
    reply = await _post(target, BATCH_PATH, {"events": valid_events})
    reply.expect(
        reply.parse_body(_BatchResponse, 201).count == len(valid_events),
        f"`count` is not {len(valid_events)}",
    )
    reply, stored = await list_events(target, taskId=task_id)
    count = sum(event.task_id == task_id for event in stored)
    reply.expect(
        count == len(valid_events),
        f"{count} events are stored after one valid batch of {len(valid_events)} and three invalid batches",
    )


async def check_audit_list(target: TargetNode) -> None:
    """A list is `{events}`, newest first, and unset fields are absent."""
    await require_events(target)
    reply = await _get(target, EVENTS_PATH)
    times = [parse_timestamp(event.created_at) for event in reply.parse_body(_StrictListResponse).events]
    reply.expect(None not in times, "a `createdAt` is not an ISO 8601 time")
    reply.expect(not times or (times[0] or 0) >= (times[-1] or 0), "the events are ordered oldest first")


async def check_audit_limit(target: TargetNode) -> None:
    """`limit` is from 1 to 1,000, and anything else gets 400."""
    for limit in (0, _MAX_LIMIT + 1, "many"):
        (await _get(target, EVENTS_PATH, limit=limit)).expect_error(400)
    await require_events(target, min_count=2)
    reply, events = await list_events(target, limit=1)
    reply.expect(len(events) == 1, f"got {len(events)} events for limit=1")


async def check_audit_filters(target: TargetNode) -> None:
    """Each filter keeps only matching events, and an unknown category, event, status or source gets 400."""
    newest = (await require_events(target))[0]
    filter_values = {"category": ("tool", "api"), "event": ("tool.end", "api.error")}
    filter_values |= {"status": ("ok", "error"), "source": ("cli", "hook")}
    for name, values in filter_values.items():
        (await _get(target, EVENTS_PATH, **{name: "no-such"})).expect_error(400)
        newest_value = getattr(newest, name)
        for value in (newest_value, next(value for value in values if value != newest_value)):
            reply, events = await list_events(target, **{name: value})
            reply.expect(
                all(getattr(event, name) == value for event in events), f"an event has a different `{name}`"
            )
            reply.expect(events or value != newest_value, f"the event {newest.id} is missing")
    for name in ("agentId", "taskId", "sessionId"):
        reply, events = await list_events(target, **{name: make_unique_name()})
        reply.expect(not events, f"an event has a different `{name}`")


async def check_audit_times(target: TargetNode) -> None:
    """`since` and `until` are both inclusive."""
    at = (await require_events(target))[0].created_at
    reply, events = await list_events(target, since=at, until=at)
    reply.expect(events, f"the event created at {at} is missing")
    for query in ({"since": "2999-01-01T00:00:00.000Z"}, {"until": "2000-01-01T00:00:00.000Z"}):
        reply, events = await list_events(target, **query)
        reply.expect(not events, "the response has events outside the time range")


async def check_audit_counts(target: TargetNode) -> None:
    """Counts are by event name, the largest first, and support the same filters as a list."""
    listed_counts = Counter(event.event for event in await require_events(target))
    reply = await _get(target, COUNTS_PATH)
    counts = {count.event: count.count for count in reply.parse_body(_Counts).counts}
    reply.expect(
        list(counts.values()) == sorted(counts.values(), reverse=True),
        "the counts are not in descending order",
    )
    for event, count in listed_counts.items():
        reply.expect(counts.get(event, 0) >= count, f"the count of {event} is below the {count} listed")
    reply = await _get(target, COUNTS_PATH, taskId=make_unique_name())
    reply.expect(not reply.parse_body(_Counts).counts, "the counts include events of other tasks")
