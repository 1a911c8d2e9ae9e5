"""Searches all events that the node has, newest first: in the ring, and then on disk."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import trio
from msgspec import Struct

from feedmesh.actors.events.data_size import estimate_data_bytes
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import EventBatch, Filter
from feedmesh.actors.events.gaps import UpstreamGaps
from feedmesh.actors.events.window import Window
from feedmesh.actors.feed import parse_cursor
from feedmesh.actors.history.history import History
from feedmesh.actors.history.reader import MAX_STEP_BYTES, MAX_STEP_EVENTS
from feedmesh.actors.history.search import PageSearch, TimeRange
from feedmesh.actors.ring import Ring
from feedmesh.actors.store.store import Store

DEFAULT_SEARCH_LIMIT = 100
MAX_SEARCH_LIMIT = 1000
# Each word is compared with each event of a step, so this bounds the time for which a step blocks the loop.
MAX_TEXT_CHARS = 200
# After this long a search returns what it has found, with a cursor. Time in the queue counts, so a backlog of
# searches takes one step each and delays a new one only briefly.
MAX_SEARCH_DURATION_S = 1
# A response ends early once its events' `data` takes this much memory.
_MAX_DATA_BYTES = 4 * 1024 * 1024
# Further requests wait, which bounds the memory and the share of the event loop that searches take.
_MAX_CONCURRENT_SEARCHES = 2
# A shorter word, such as a small number, would be part of most generated ids.
_MIN_PARTIAL_ID_CHARS = 4


@dataclass(frozen=True)
class SearchQuery:
    """The conditions of a search. The dashboard's `event_query.js` applies the same ones to live events."""

    event_filter: Filter
    time_range: TimeRange
    text: str = ""

    @cached_property
    def _words(self) -> list[str]:
        return list(dict.fromkeys(self.text.lower().split()))

    def matches_event(self, event: Envelope) -> bool:
        """Apply the time range and the text. `event_filter` is faster on a whole batch."""
        if not self.time_range.overlaps(event.at, event.at):
            return False
        if not self._words:
            return True
        prose = f"{event.kind} {event.type} {event.agent_id or ''} {event.summary}".lower()
        ids = f" {event.id} {event.root_id} {event.ref or ''} ".lower()
        for word in self._words:
            if word not in prose and (word if len(word) >= _MIN_PARTIAL_ID_CHARS else f" {word} ") not in ids:
                return False
        return True


class SearchResult(Struct, frozen=True, rename="camel", omit_defaults=True):
    events: list[Envelope]  # newest first
    next: str | None = None  # pass it as `before` to continue; absent once the oldest event has been examined
    last_gap_at: str | None = None  # the node may lack matches from up to this time


class _SearchStep(NamedTuple):
    batch: EventBatch
    position: int  # the events up to this position have not been examined yet
    lost_at: str = ""  # the time of the newest event in this step's unreadable pages


class EventSearch:
    """Serves searches in steps of a few milliseconds."""

    def __init__(self, ring: Ring, history: History, store: Store) -> None:
        self._ring = ring
        self._history = history
        self._pages = PageSearch(store, history.catalog)
        self._limiter = trio.CapacityLimiter(_MAX_CONCURRENT_SEARCHES)

    async def search_events(self, query: SearchQuery, before: str | None, limit: int | None) -> SearchResult:
        """Return the newest matches that precede `before`, an event id or a cursor. Raises `StoreError`."""
        deadline = trio.current_time() + MAX_SEARCH_DURATION_S
        async with self._limiter:
            position = await self._find_end_position(before)
            events, position, lost_at = await self._collect_matches(
                query, position, min(limit or DEFAULT_SEARCH_LIMIT, MAX_SEARCH_LIMIT), deadline
            )
        gap_at = max(lost_at, self._find_last_gap_time(query.event_filter))
        return SearchResult(
            events,
            str(self._history.get_cursor(position)) if position else None,
            gap_at if gap_at > (query.time_range.after or "") else None,
        )

    async def find_event(self, event_id: str) -> Envelope | None:
        """Return the newest event with the id `event_id`, by the index. Raises `StoreError`."""
        async with self._limiter:
            if not parse_cursor(event_id) and (cursor := await self._history.find_cursor(event_id)):
                async with aclosing(
                    self._iter_steps(SearchQuery(Filter(), TimeRange()), cursor.position)
                ) as steps:
                    events = (await anext(steps)).batch.envelopes
                return next((event for event in reversed(events) if event.id == event_id), None)
        return None

    async def _find_end_position(self, before: str | None) -> int:
        """Return the position of the newest event that precedes `before`."""
        ring, history = self._ring, self._history
        if not before:
            return ring.position
        if cursor := parse_cursor(before):
            # With no history, positions start again at each boot.
            return (
                min(cursor.position, ring.position) if history.is_enabled or cursor.boot == ring.boot else 0
            )
        if cursor := await history.find_cursor(before):
            return cursor.position - 1
        # The event has been evicted, so it is not newer than the newest evicted one.
        if history.is_enabled:
            return max(summary.position for summary in history.catalog.evictions.values())
        return ring.shared.evictions.newest_position

    async def _collect_matches(
        self, query: SearchQuery, position: int, limit: int, deadline: float
    ) -> tuple[list[Envelope], int, str]:
        """Return the matches up to `position`, the position at which to continue, and the latest `lost_at`."""
        events: list[Envelope] = []
        data_bytes, lost_at = 0, ""
        async with aclosing(self._iter_steps(query, position)) as steps:
            async for step in steps:
                batch, lost_at = step.batch.select_matching(query.event_filter), max(lost_at, step.lost_at)
                for event_position, event in zip(
                    reversed(batch.positions), reversed(batch.envelopes), strict=True
                ):
                    if query.matches_event(event):
                        if len(events) == limit or data_bytes >= _MAX_DATA_BYTES:
                            return events, event_position, lost_at
                        events.append(event)
                        data_bytes += estimate_data_bytes(event.data) if event.data else 0
                if trio.current_time() >= deadline:
                    return events, step.position, lost_at
                await trio.lowlevel.checkpoint()
        return events, 0, lost_at

    async def _iter_steps(self, query: SearchQuery, position: int) -> AsyncGenerator[_SearchStep]:
        """Yield the events that may match, from `position` backwards."""
        while position > 0:
            shared = self._ring.shared
            if position > shared.evictions.newest_position:
                yield (step := _read_window(shared, position, shared.evictions.newest_position))
                position = step.position
            elif not self._history.is_enabled:
                yield (step := _read_window(self._ring.own, position, 0))
                position = step.position
            else:
                async with aclosing(self._iter_stored_steps(query, position)) as steps:
                    async for step in steps:
                        yield step
                position = step.position

    async def _iter_stored_steps(self, query: SearchQuery, position: int) -> AsyncGenerator[_SearchStep]:
        """Yield at least one step, for the pages that one query of the index finds."""
        found, start = await self._pages.find_previous_candidates(
            query.event_filter, query.time_range, position
        )
        while True:
            group, json_bytes = [], 0
            while found and json_bytes < MAX_STEP_BYTES:
                group.append(found.pop())
                json_bytes += group[-1].page.json_bytes
            group.reverse()
            batches = await self._pages.load_pages([it.page.last_position for it in group]) if group else []
            # The first page can contain events that the ring has already supplied.
            batch = EventBatch.concatenate([batch for batch in batches if batch is not None])
            yield _SearchStep(
                batch.select_by_mask([it <= position for it in batch.positions]),
                group[0].page.base_position if found else start,
                max(
                    (it.max_at for it, batch in zip(group, batches, strict=True) if batch is None), default=""
                ),
            )
            if not found:
                return

    def _find_last_gap_time(self, event_filter: Filter) -> str:
        """Return the latest time of an eviction, restart gap or upstream gap that concerns `event_filter`."""
        ring, history, matches_key = self._ring, self._history, event_filter.matches_key
        is_gap = UpstreamGaps(ring.node, event_filter).is_gap
        times = [history.last_restart_gap_at, *(event.at for event in history.last_gaps if is_gap(event))]
        if history.is_enabled:
            times += [
                summary.max_at
                for summary in history.catalog.get_evictions(event_filter)
                if summary.tracker.has_match_after(0, matches_key, event_filter.skip)
            ]
        else:  # An own event that the shared window has evicted is lost only if the own window has too.
            times.append(ring.own.find_last_evicted_time(matches_key))
            times.append(
                ring.shared.find_last_evicted_time(lambda key: key[3] != ring.node and matches_key(key))
            )
        return max(times)


def _read_window(window: Window, position: int, start_position: int) -> _SearchStep:
    batch = window.get_events_until(position, MAX_STEP_EVENTS)
    return _SearchStep(batch, batch.positions[0] - 1 if len(batch) == MAX_STEP_EVENTS else start_position)
