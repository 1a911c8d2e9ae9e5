"""Checks that pulls and `/events/recent` return the matches that the node retains, and no false gap."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from feedmesh.actors.events.envelope import Envelope
from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding
from feedmesh.sim.checks.served import (
    CursorRange,
    EventSelector,
    HiddenGapError,
    ServedBus,
    ServedBuses,
    SubscriptionSelector,
    WrongResponseError,
    is_checkable,
)
from feedmesh.sim.checks.subscriptions import (
    PULL_PATH,
    Subscriptions,
    find_stable_subscriptions,
    get_page_size,
)
from feedmesh.sim.trace.views import Call
from feedmesh.sim.trace.views.selection import QueryFilter


class _TimeSelector:
    """The events of `selector` whose timestamp is after `since`."""

    def __init__(self, selector: EventSelector, since: datetime) -> None:
        self.is_local = selector.is_local
        self._selector = selector
        self._since = since

    def matches_event(self, event: Envelope) -> bool:
        return self._selector.matches_event(event) and datetime.fromisoformat(event.at) > self._since

    def may_match_evicted(self, event: Envelope) -> bool:
        return self._selector.may_match_evicted(event)

    def may_match_lost(self, gap: Envelope) -> bool:
        return self._selector.may_match_lost(gap)


def _parse_since_time(call: Call) -> datetime | None:
    try:
        since = datetime.fromisoformat(call.query.get("since", ""))
    except ValueError:
        return None
    return since if since.tzinfo else since.replace(tzinfo=UTC)


def check_pull_complete(context: CheckContext) -> Iterator[Finding]:
    return (it for it, error in iter_pull_failures(context) if not isinstance(error, HiddenGapError))


def check_recent_complete(context: CheckContext) -> Iterator[Finding]:
    return (it for it, error in iter_recent_failures(context) if not isinstance(error, HiddenGapError))


def iter_pull_failures(context: CheckContext) -> Iterator[tuple[CheckFailure, WrongResponseError]]:
    buses = ServedBuses(context.view)
    cursors: dict[tuple[str, str, Subscriptions, str], CursorRange] = {}  # by node, agent, filter and `next`
    for call in context.view.calls.values():
        if not call.opened.path.startswith("/agents/") or not is_checkable(call) or call.status != 200:
            continue
        assert call.server
        assert call.handled
        assert call.response_sent
        boot, path, page = call.server, PULL_PATH.fullmatch(call.opened.path), call.parse_response_body()
        agent = unquote(path[1]) if path else ""
        subscriptions = find_stable_subscriptions(boot, agent, call.handled.t)
        if not path or subscriptions is None or "events" not in page:
            continue
        served, selector, key = (
            buses[boot],
            SubscriptionSelector(subscriptions, agent, boot.name),
            (boot.node, agent, subscriptions),
        )
        since, limit = call.query.get("since"), get_page_size(call)
        cursor = cursors.get((*key, since or "")) or _find_event_cursor(served, call)
        try:
            indexes = _verify_page(served, call, selector, page, cursor, limit, keeps_newest=not since)
        except WrongResponseError as error:
            yield _build_failure(call, f"the pull of {agent} {error}", error), error
            continue
        low = indexes[-1] + 1 if indexes else served.first_index
        if since and len(indexes) == limit:
            next_cursor = CursorRange(served.machine.bus[low - 1].boot, low, low)
        else:
            low = max(low, served.count_entries_before(call.handled.t))
            next_cursor = CursorRange(boot, low, max(low, call.bus_length_at_response))
        cursors[*key, str(page.get("next"))] = next_cursor


def iter_recent_failures(context: CheckContext) -> Iterator[tuple[CheckFailure, WrongResponseError]]:
    buses = ServedBuses(context.view)
    for call in context.view.calls.values():
        if call.opened.path != "/events/recent" or not is_checkable(call) or call.status != 200:
            continue
        assert call.server
        served, query, page = buses[call.server], call.query, call.parse_response_body()
        limit = int(query["limit"]) if query.get("limit", "").isdecimal() else None
        selector, cursor = QueryFilter(query, call.server.name), _find_event_cursor(served, call)
        try:
            if "events" in page:
                _verify_page(served, call, selector, page, cursor, limit, keeps_newest=True)
        except WrongResponseError as error:
            yield _build_failure(call, f"its response to /events/recent {error}", error), error


def _find_event_cursor(served: ServedBus, call: Call) -> CursorRange | None:
    """Return the position after the event that `since` names, if the node certainly retained that event."""
    assert call.handled
    assert call.response_sent
    entry = served.find_entry(call.query.get("since", ""))
    if not entry or entry.index >= served.count_entries_before(call.handled.t):
        return None
    ring = QueryFilter({"node": entry.event.node}, served.boot.name)
    is_retained = entry.index >= served.get_retained_from_index(ring, call.response_sent.t)
    return CursorRange(entry.boot, entry.index + 1, entry.index + 1) if is_retained else None


def _verify_page(
    served: ServedBus,
    call: Call,
    selector: EventSelector,
    page: Mapping[str, Any],
    cursor: CursorRange | None,
    limit: int | None,
    *,
    keeps_newest: bool,
) -> list[int]:
    """Verify one page, and return the bus indexes of its events. `cursor` is `since`, if that is known."""
    assert call.handled
    assert call.response_sent
    t, events, has_since = call.response_sent.t, page["events"], "since" in call.query
    if since_time := _parse_since_time(call):
        selector = _TimeSelector(selector, since_time)
    if limit and len(events) > limit:
        raise WrongResponseError(f"has {len(events)} events, over its limit of {limit}")
    is_full = len(events) == limit or bool(page.get("omitted"))
    min_index, next_index = (cursor.low, cursor.high) if cursor else (0, 0)
    has_eviction_gap = page.get("gap") and not served.has_upstream_gap(selector, min_index, t)
    # With a history, a response that has no `since` may reach back over a break.
    has_break = served.boot.has_history and served.boot.resumes_from > 0
    if has_eviction_gap and not has_since and not has_break:
        first_entry = served.find_entry(events[0].get("id", "")) if events else None
        if not (first_entry and served.boot.has_history):
            raise WrongResponseError("reports a gap, although the request has no `since`")
        served.verify_gap_cause(selector, first_entry.index + 1, t)  # Own events can outlast peers' ones.
    if has_eviction_gap and cursor and not served.machine.find_next_break(cursor.boot.number, served.boot):
        served.verify_gap_cause(selector, cursor.low, t)
    if not cursor or (page.get("gap") and keeps_newest):
        next_index = max(next_index, served.get_ring_start_index(selector, t))
    elif page.get("gap"):
        next_index = max(next_index, served.get_retained_from_index(selector, t))
    # An upstream gap does not show that `since` had expired, so the page may start after that event.
    since_entry = None if cursor else served.find_entry(call.query.get("since", ""))
    if since_entry and served.has_upstream_gap(selector, since_entry.index + 1, t):
        next_index = max(next_index, since_entry.index + 1)
    # The position of the first event is unconstrained if the limit or an unknown `since` has cut the page.
    is_start_known = not (is_full and keeps_newest) and bool(
        cursor or since_time or not has_since or page.get("gap")
    )
    indexes: list[int] = []
    for fields in events:
        index = served.verify_event(fields, selector, min_index).index
        if indexes or is_start_known:
            served.verify_none_skipped(selector, next_index, index)
        min_index, next_index = index + 1, max(next_index, index + 1)
        indexes.append(index)
    if (indexes or is_start_known) and (keeps_newest or not is_full):
        served.verify_none_skipped(selector, next_index, served.count_entries_before(call.handled.t))
    if cursor and not page.get("gap"):
        is_cut = is_full and not keeps_newest
        end = indexes[-1] if is_cut and indexes else served.count_entries_before(call.handled.t)
        served.verify_gaps_reported(selector, cursor.high, end)
    return indexes


def _build_failure(call: Call, message: str, error: WrongResponseError) -> CheckFailure:
    assert call.server
    assert call.response_sent
    return CheckFailure(
        call.server, call.response_sent.t, message, (error.entry, call.opened, call.response_sent)
    )
