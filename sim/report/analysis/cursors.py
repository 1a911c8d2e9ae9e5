"""A follower's cursor over time, and how many of the peer's events it has lost so far."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter

from feedmesh.actors.feed import LinkState
from feedmesh.sim.report.analysis.run import FeedAnalysis
from feedmesh.sim.trace.views import intervals
from feedmesh.sim.trace.views.intervals import Interval


def build_lost_counts(feed: FeedAnalysis) -> list[tuple[float, int]]:
    """Return the number of lost events at each change. The last is the sum over `feed.losses`."""
    counts = sorted(Counter(event.t for loss in feed.losses for event in loss.events).items())
    return list(zip(map(itemgetter(0), counts), accumulate(map(itemgetter(1), counts)), strict=True))


def build_cursor_moves(feed: FeedAnalysis) -> list[tuple[float, int]]:
    """Return the position of the next event that the follower would read, at each change."""
    moves = [(arrival.t, arrival.end) for arrival in feed.arrivals]
    moves += ((event.passed_at, event.entry.position + 1) for loss in feed.losses for event in loss.events)
    moves += _iter_skips(feed)
    position_by_time, cursor = {}, 0
    for t, position in sorted(moves):
        if position > cursor and t < math.inf:
            position_by_time[t] = cursor = position
    return list(position_by_time.items())


def _iter_skips(feed: FeedAnalysis) -> Iterator[tuple[float, int]]:
    """Yield the time and the new position whenever the cursor moves past an event that it does not request.

    A feedmesh follower's cursor does so while its feed is up and the link has no fault.
    An AgentX follower's cursor stays at the last event that it read.
    """
    if not feed.skipped_positions:
        return
    link = feed.follower.node, feed.peer.node
    faults = intervals.merge_intervals((it.t, it.end) for it in feed.run.faults if link in it.links)
    ends = [*(change.t for change in feed.link_changes[1:]), feed.run.timestamps.end]
    streaming_intervals = [
        interval
        for (start, state, _), end in zip(feed.link_changes, ends, strict=True)
        if state is LinkState.UP and not feed.follower.get_boot_at(start).shares_ring
        for interval in intervals.find_free_intervals(faults, start, end)
    ]
    t = 0.0
    for position, publish_time in enumerate(feed.retention.times):
        if arrival := feed.received.get(position):
            t = max(t, feed.run.timestamps.get_entry_time(arrival))
        elif position in feed.skipped_positions:
            index = bisect_left(streaming_intervals, max(t, publish_time), key=itemgetter(1))
            if index < len(streaming_intervals):
                yield (t := max(t, publish_time, streaming_intervals[index][0])), position + 1


def find_expired_intervals(feed: FeedAnalysis, cursor_moves: Sequence[tuple[float, int]]) -> list[Interval]:
    """Return the intervals in which the peer could not have resumed from the follower's cursor."""
    removals = feed.retention.removals
    expired = [
        (removals[event.entry.position].t, event.passed_at) for loss in feed.losses for event in loss.events
    ]
    # AgentX's cursor is the id of the last event that it read, so it expires with that event.
    expired += (
        (max(t, removals[position - 1].t), next_time)
        for (t, position), (next_time, _) in pairwise([*cursor_moves, (math.inf, 0)])
        if removals[position - 1].t < next_time and feed.follower.get_boot_at(t).shares_ring
    )
    return intervals.merge_intervals((start, end) for start, end in expired if start < end)
