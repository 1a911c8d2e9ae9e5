"""The audit log's routes, which are compatible with agent-swarm's events API."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Annotated

from msgspec import Meta, Raw

from feedmesh.actors.events.timestamps import parse_timestamp
from feedmesh.actors.responses import AuditCounts
from feedmesh.actors.ring import Ring
from feedmesh.actors.server.access import Access
from feedmesh.actors.server.endpoint import EndpointList, HttpError, JsonBody, make_json_response, read_json
from feedmesh.actors.store.audit.entries import ENUMS, AuditEvent, Entry
from feedmesh.actors.store.audit.list_query import PageTooLargeError
from feedmesh.actors.store.audit.log import AuditLog, UnknownEventError
from feedmesh.actors.store.audit.selection import AuditSelection
from feedmesh.transport import Request, Response

ENDPOINTS = EndpointList()

# These three values match agent-swarm's.
MAX_BATCH = 500
DEFAULT_LIMIT = 100
MAX_LIMIT = 1000

_DAY_MS = 24 * 3600 * 1000
_COLUMNS = {"agentId": "agent_id", "taskId": "task_id", "sessionId": "session_id", "dataField": "data_field"}

# The format of a msgspec validation error: a message, an optional field name and an optional path.
_VALIDATION_ERROR = re.compile(
    r"(?P<message>.*?)(?: field `(?P<field>\w+)`)?(?: - at `\$(?P<path>[^`]*)`)?", re.DOTALL
)


def _format_choices(name: str) -> str:
    return f"one of {', '.join(ENUMS[name])}"


_COUNT_FILTERS = {
    "category": f"Only this category: {_format_choices('category')}.",
    "source": f"Only this source: {_format_choices('source')}.",
    "agentId": "Only events with this `agentId`.",
    "taskId": "Only events with this `taskId`.",
    "sessionId": "Only events with this `sessionId`.",
    "since": "Only events at or after this ISO time. A date means the start of that day in UTC.",
    "until": "Only events at or before this ISO time. A date means the end of that day in UTC.",
}
_LIST_FILTERS = {
    **_COUNT_FILTERS,
    "event": f"Only this event: {_format_choices('event')}.",
    "status": f"Only this status: {_format_choices('status')}.",
    "dataField": "Only events whose `data.field` is this text.",
    "before": "Only events that arrived before the one with this id.",
    "limit": f"At most this many, from 1 to {MAX_LIMIT}. The default is {DEFAULT_LIMIT}.",
}


class AuditBatch(JsonBody, frozen=True):
    events: Annotated[list[Entry], Meta(min_length=1, max_length=MAX_BATCH)]


class AuditWritten(JsonBody, frozen=True):
    success: bool
    event: AuditEvent


class AuditBatchWritten(JsonBody, frozen=True):
    success: bool
    count: int


class AuditPage(JsonBody, frozen=True):
    events: list[AuditEvent]


@ENDPOINTS.register("POST", "/api/events", Access.API_KEY, body=Entry, response=AuditWritten, status=201)
async def write_event(request: Request, ring: Ring, audit: AuditLog) -> Response:
    """Store one audit event. It is on disk before the response is sent."""
    [event] = await _append_entries(ring, audit, [await _read_body(request, Entry)])
    return make_json_response({"success": True, "event": Raw(event)}, 201)


@ENDPOINTS.register("POST", "/api/events/batch", Access.API_KEY, body=AuditBatch, status=201)
async def write_batch(request: Request, ring: Ring, audit: AuditLog) -> AuditBatchWritten:
    """Store 1 to 500 audit events: all of them or none."""
    stored = await _append_entries(ring, audit, (await _read_body(request, AuditBatch)).events)
    return AuditBatchWritten(True, len(stored))


@ENDPOINTS.register("GET", "/api/events", Access.API_KEY, query=_LIST_FILTERS, response=AuditPage)
async def list_events(request: Request, audit: AuditLog) -> Response:
    """Audit events, newest first."""
    query = request.query
    try:
        events = await audit.list_events(
            _parse_selection(query, _LIST_FILTERS), _parse_limit(query), query.get("before") or None
        )
    except UnknownEventError:
        raise HttpError(400, "before: the audit log has no event with that id") from None
    except PageTooLargeError as error:
        raise HttpError(400, f"limit: {error}; use a smaller limit, and paginate with `before`") from None
    return make_json_response({"events": list(map(Raw, events))})


@ENDPOINTS.register("GET", "/api/events/counts", Access.API_KEY, query=_COUNT_FILTERS)
async def count_events(request: Request, audit: AuditLog) -> AuditCounts:
    """The number of audit events with each name, the largest count first."""
    return AuditCounts(await audit.count_events(_parse_selection(request.query, _COUNT_FILTERS)))


async def _append_entries(ring: Ring, audit: AuditLog, entries: list[Entry]) -> list[str]:
    def find_root_id(id_: str) -> str | None:
        for window in ring.shared, ring.own:
            if position := window.find_position(id_):
                return window.get_events_after(position - 1, 1).envelopes[0].root_id
        return None

    if any(entry.parent_event_id for entry in entries):
        await ring.update_id_indexes()
    return await audit.append(entries, find_root_id)


async def _read_body[T](request: Request, body_type: type[T]) -> T:
    """Decode the body as `body_type`. Errors name the field as agent-swarm does: `events.1.source: ...`."""
    try:
        (await request.read_body()).decode()  # `data` is stored unparsed, and responses must be UTF-8.
        return await read_json(request, body_type)
    except UnicodeDecodeError:
        raise HttpError(400, "the body is not UTF-8 text") from None
    except HttpError as error:
        error_match = _VALIDATION_ERROR.fullmatch(str(error))
        assert error_match
        path = re.findall(r"\w+", f"{error_match['path'] or ''} {error_match['field'] or ''}")
        message = error_match["message"].removesuffix(" for").replace("Object missing required", "Required")
        if path and path[-1] in ENUMS:
            message = f"{message:.80}; expected {_format_choices(path[-1])}"
        raise HttpError(400, f"{'.'.join(path)}: {message}" if path else message) from None


def _parse_selection(query: Mapping[str, str], filters: Mapping[str, str]) -> AuditSelection:
    parameters = {name: query[name] for name in filters if name in query}
    enums = {name: value for name, value in parameters.items() if name in ENUMS}
    for name, value in enums.items():
        if value not in ENUMS[name]:
            raise HttpError(400, f"{name}: expected {_format_choices(name)}, not {value!r:.60}")
    ids = {column: parameters[name] for name, column in _COLUMNS.items() if parameters.get(name)}
    return AuditSelection(
        enums, ids, _parse_time_bound(parameters, "since"), _parse_time_bound(parameters, "until")
    )


def _parse_time_bound(query: Mapping[str, str], name: str) -> int | None:
    """Parse the parameter `name` (`since` or `until`) as an inclusive bound in epoch milliseconds."""
    if not (text := query.get(name)):
        return None
    ms = parse_timestamp(text)
    if ms is None:
        raise HttpError(
            400, f"{name}: expected a time such as 2026-09-27T09:00:00Z, or a date, not {text!r:.60}"
        )
    if name == "until":
        with suppress(ValueError):
            date.fromisoformat(text.strip())
            return ms + _DAY_MS - 1
    # Event timestamps are whole milliseconds and `ms` was rounded down, so round a fractional `since` up.
    return ms + bool(name == "since" and re.search(r"[.,]\d{3}0*[1-9]", text))


def _parse_limit(query: Mapping[str, str]) -> int:
    text = query.get("limit", str(DEFAULT_LIMIT))
    with suppress(ValueError):
        if (limit := float(text)).is_integer() and 1 <= limit <= MAX_LIMIT:
            return int(limit)
    raise HttpError(400, f"limit: expected a whole number from 1 to {MAX_LIMIT}, not {text!r:.60}")
