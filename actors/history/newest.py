"""Finds the newest matches in the history, which can only be read from older to newer events."""

from collections import deque
from dataclasses import dataclass, field

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.gaps import get_gap_peer
from feedmesh.actors.feed import Cursor, GapReason
from feedmesh.actors.history.history import History

# If the index cannot narrow a search, examining this many events takes about a second.
MAX_SCANNED_EVENTS = 1_000_000
# The ranges that `find_newest` tries in turn. The first is within the default ring.
_SEARCH_EVENT_COUNTS = (500, 20_000, MAX_SCANNED_EVENTS)


@dataclass(slots=True)
class ScanResult:
    """The newest matches of a range, and the gaps in that range."""

    cursor: Cursor  # after the range
    matches: deque[tuple[Cursor, Envelope]]  # oldest first, each with the cursor after it
    match_count: int = 0  # including those that the limit omitted
    has_evictions: bool = False
    has_restart_gap: bool = False
    gap_peers: dict[str, None] = field(default_factory=dict)  # an ordered set
    matches_before_gap: int | None = None  # `match_count` at the last restart gap or upstream gap

    @property
    def events(self) -> list[Envelope]:
        return [event for _, event in self.matches]

    @property
    def has_gap_among_matches(self) -> bool:
        """Whether a lost event may be newer than one of `matches`, or would have fit within the limit."""
        if self.matches_before_gap is None:
            return False
        return self.match_count - self.matches_before_gap < (self.matches.maxlen or 0)


async def scan_events(
    history: History, event_filter: Filter, start: Cursor, limit: int, end: Cursor | None = None
) -> ScanResult:
    """Count the matches after `start`, up to `end` or now, and keep the newest `limit`. Raises `StoreError`."""
    end = end or history.cursor
    result = ScanResult(end, deque(maxlen=limit))
    reader = history.open_reader(event_filter, start)
    while reader.cursor != end:
        page = await reader.read_page()
        for reason, _ in page.gaps:
            if reason is GapReason.EVICTED:
                result.has_evictions = True
            else:
                result.has_restart_gap, result.matches_before_gap = True, result.match_count
        for position, event in zip(page.batch.positions, page.batch.envelopes, strict=True):
            if position > end.position:
                break
            is_gap = reader.upstream_gaps.is_gap(event)
            if is_gap:
                result.gap_peers[get_gap_peer(event)], result.matches_before_gap = None, result.match_count
            if not is_gap or event_filter.matches_event(event):
                result.matches.append((Cursor(page.cursor.boot, position), event))
                result.match_count += 1
        if page.cursor.position > end.position or reader.is_at_end:
            break
    return result


async def find_newest(
    history: History, event_filter: Filter, limit: int, end: Cursor | None = None
) -> ScanResult:
    """Return the newest `limit` matches among the `MAX_SCANNED_EVENTS` events up to `end` or now."""
    end = end or history.cursor
    for event_count in _SEARCH_EVENT_COUNTS:
        start = history.get_cursor(max(0, end.position - event_count))
        result = await scan_events(history, event_filter, start, limit, end)
        if result.match_count >= limit or not start.position:
            break
    return result
