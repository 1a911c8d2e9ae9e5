"""Routes that read the stored events: a range, a search, and the names in them."""

from feedmesh.actors.events.timestamps import normalize_timestamp
from feedmesh.actors.history import History, TimeRange
from feedmesh.actors.history.event_search import (
    DEFAULT_SEARCH_LIMIT,
    MAX_SEARCH_LIMIT,
    MAX_TEXT_CHARS,
    EventSearch,
    SearchQuery,
    SearchResult,
)
from feedmesh.actors.history.history import DEFAULT_RANGE_LIMIT, MAX_RANGE_LIMIT
from feedmesh.actors.history.names import EventNames, NameIndex
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.responses import HistoryRange
from feedmesh.actors.server.access import Access
from feedmesh.actors.server.endpoint import EndpointList, HttpError, parse_positive_limit
from feedmesh.actors.server.routes.events import FILTERS, parse_filter
from feedmesh.transport import Request

ENDPOINTS = EndpointList()


@ENDPOINTS.register(
    "GET",
    "/events/history",
    Access.READ,
    query={
        **FILTERS,
        "since": "Only events after this event id, cursor or ISO time.",
        "until": "Only events up to this ISO time.",
        "limit": f"The oldest this many: {DEFAULT_RANGE_LIMIT:,} by default, at most {MAX_RANGE_LIMIT:,}.",
    },
)
async def list_stored_events(request: Request, node: NodeState, history: History) -> HistoryRange:
    """The stored events after `since`, oldest first. Pass `next` as `since` to continue."""
    until = _parse_time(request, "until")
    event_filter, limit = parse_filter(node, request), parse_positive_limit(request)
    return await history.read_range(event_filter, request.query.get("since"), until, limit)


@ENDPOINTS.register(
    "GET",
    "/events/search",
    Access.READ,
    query={
        **FILTERS,
        "text": "Only events that contain each of these words, in any case.",
        "since": "Only events after this ISO time.",
        "until": "Only events up to this ISO time.",
        "before": "Only events before this event id, or the previous response's `next`.",
        "limit": f"The newest this many: {DEFAULT_SEARCH_LIMIT} by default, at most {MAX_SEARCH_LIMIT:,}.",
        "id": "Only the event with this id. It excludes the other parameters.",
    },
)
async def search_events(request: Request, node: NodeState, search: EventSearch) -> SearchResult:
    """The matches in the ring and the history, newest first. Pass `next` as `before` to continue."""
    if event_id := request.query.get("id"):
        if request.query.keys() - {"id", "_"}:
            raise HttpError(400, "`id` selects one event, so it cannot be combined with other parameters")
        event = await search.find_event(event_id)
        return SearchResult([event] if event else [])
    text = request.query.get("text", "")
    if len(text) > MAX_TEXT_CHARS:
        raise HttpError(400, f"`text` has {len(text):,} characters; the limit is {MAX_TEXT_CHARS}")
    time_range = TimeRange(_parse_time(request, "since"), _parse_time(request, "until"))
    query = SearchQuery(parse_filter(node, request), time_range, text)
    return await search.search_events(query, request.query.get("before"), parse_positive_limit(request))


@ENDPOINTS.register("GET", "/events/names", Access.READ)
async def list_event_names(request: Request, index: NameIndex) -> EventNames:
    """The kinds and the node names of the events in the ring and the history."""
    return await index.list_names()


def _parse_time(request: Request, name: str) -> str | None:
    text = request.query.get(name)
    timestamp = normalize_timestamp(text) if text else None
    if text and not timestamp:
        raise HttpError(400, f"`{name}` must be an ISO time such as 2030-01-31T09:00:00Z, got {text!r:.60}")
    return timestamp
