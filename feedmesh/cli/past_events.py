"""Reads past events for `feedmesh events`, and reports on stderr what is missing from them."""

from collections import deque
from collections.abc import Iterator, Sequence

from feedmesh.actors.client.responses import NodeError, RecentResponse, build_query
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.timestamps import format_timestamp, parse_timestamp
from feedmesh.cli.output import CommandError, print_diagnostic
from feedmesh.cli.remote import RemoteNode


def iter_pages(
    node: RemoteNode, event_filter: Filter, since: str | None, until: str | None, limit: int | None
) -> Iterator[Sequence[Envelope]]:
    """Yield the matches, oldest first: from the history for a range or a root, and otherwise from the ring."""
    newest: deque[Envelope] = deque(maxlen=limit)
    omitted_count = 0
    is_gap_reported = is_whole_tree(event_filter, since, until, limit)  # by `describe_incomplete_tree`
    for response in _iter_responses(node, event_filter, since, until, limit):
        if response.gap and not is_gap_reported:
            is_gap_reported = True
            print_diagnostic(_describe_gap(since))
        # AgentX does not support every filter.
        events = [e for e in response.envelopes if event_filter.matches_event(e) and e.at <= (until or e.at)]
        if limit:
            omitted_count += response.omitted + max(0, len(newest) + len(events) - limit)
            newest += events
        else:
            yield events
    if omitted_count and since:
        print_diagnostic(f"--limit omitted {omitted_count:,} older events")
    yield newest


def is_whole_tree(event_filter: Filter, since: str | None, until: str | None, limit: int | None) -> bool:
    """Return whether the options select all events of one root."""
    return (
        bool(event_filter.root)
        and event_filter == Filter(root=event_filter.root)
        and not (since or until or limit)
    )


def _describe_gap(since: str | None) -> str:
    if not since:
        return "gap: some events may be missing, because the node missed them or no longer stores them"
    return (
        f"gap: some events after {since} were evicted or never reached the node, "
        "or --since is not a known event id or a time"
    )


def _iter_responses(
    node: RemoteNode, event_filter: Filter, since: str | None, until: str | None, limit: int | None
) -> Iterator[RecentResponse]:
    query = {**build_query(event_filter), "since": since}
    if (since or until or event_filter.root) and (response := _fetch_history(node, query | {"until": until})):
        yield response
        while response.more:
            next_query = query | {"since": response.next, "until": until}
            yield (response := node.get("/events/history", RecentResponse, next_query))
        return
    response = node.get("/events/recent", RecentResponse, {**query, "limit": None if until else limit})
    if limit and not all(map(event_filter.matches_event, response.envelopes)):  # It applied only the limit.
        response = node.get("/events/recent", RecentResponse, query)
    yield response


def _fetch_history(node: RemoteNode, query: dict[str, str | None]) -> RecentResponse | None:
    """Return one page of `/events/history`, or `None` if the node lacks that route, as AgentX does."""
    try:
        return node.get("/events/history", RecentResponse, query)
    except NodeError as error:
        if error.status == 404:
            return None
        raise


def resolve_root_id(node: RemoteNode, id_: str, *, must_exist: bool) -> str:
    """Return `id_` if it is a stored root id, or else the root of the recent event with that id or `ref`."""
    for response in _iter_responses(node, Filter(root=id_), None, None, None):
        if any(event.root_id == id_ for event in response.envelopes):
            return id_
    for event in node.get("/events/recent", RecentResponse).envelopes:
        if id_ in (event.id, event.ref):
            return event.root_id
    if must_exist:
        raise CommandError(f"the node has no recent event with root id {id_}")
    return id_


def describe_incomplete_tree(node: RemoteNode, root: str, events: Sequence[Envelope]) -> str | None:
    """Return a warning if `events`, which are all that the node has of `root`, may not be the whole tree."""
    event_ids, parent_ids = {event.id for event in events}, {event.parent_id for event in events}
    if missing_count := len(parent_ids - event_ids - {None}):
        return f"this tree is incomplete: the node lacks {missing_count:,} of its parent events"
    # A root id need not be an event's id. If the first event is not certain, a gap at any time counts.
    first = min(events, key=lambda event: event.at)
    has_first_event = root in event_ids or first.id in parent_ids
    since_ms = max(0, (parse_timestamp(first.at) or 0) - 1) if has_first_event else 0
    responses = _iter_responses(node, Filter(root=root), format_timestamp(since_ms), None, None)
    if any(response.gap for response in responses):
        return "this tree may be incomplete: there is a gap in the node's events"
    return None
