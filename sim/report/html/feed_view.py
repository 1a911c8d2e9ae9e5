"""The replay's data for one follower and one peer."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from feedmesh.sim.report.analysis import FeedAnalysis, cursors
from feedmesh.sim.report.analysis.arrivals import Arrival, Timing
from feedmesh.sim.report.analysis.links import LinkChange
from feedmesh.sim.report.analysis.losses import Loss
from feedmesh.sim.report.html.bursts import Burst
from feedmesh.sim.report.html.findings import describe_own_events, is_minor_loss
from feedmesh.sim.report.html.structs import PageStruct
from feedmesh.sim.trace.views.intervals import Interval

_get_first = attrgetter("first")


class Delivery(Struct, array_like=True):
    """The `count` events of one burst, from `first` to `last`, that arrived with the same timing."""

    burst: int  # an index into the peer's bursts
    first: int
    last: int
    count: int
    t: float  # the arrival time of the first
    end: float  # and of the last
    timing: Timing


class LossView(PageStruct, frozen=True):
    first: int  # the first and last position; any between them that is not lost was not requested
    last: int
    count: int
    burst: int  # the index of the peer's burst from which it is drawn
    reason: str
    own_events: str  # which of them the peer published about itself; empty if none
    is_unreported: bool
    is_minor: bool


class FeedView(PageStruct, frozen=True):
    follower: str
    peer: str
    is_ever_followed: bool
    is_fully_recorded: bool
    states: list[LinkChange]
    arrivals: list[Arrival]
    deliveries: list[Delivery]
    losses: list[LossView]
    skipped_ranges: list[tuple[int, int]]  # the start and end positions of events that it did not request
    cursor_moves: list[tuple[float, int]]
    lost_counts: list[tuple[float, int]]
    expired_intervals: list[Interval]


def build_feed_view(feed: FeedAnalysis, bursts: Sequence[Burst]) -> FeedView:
    """`bursts` are those of the peer."""
    cursor_moves = cursors.build_cursor_moves(feed)
    return FeedView(
        feed.follower.node,
        feed.peer.node,
        feed.is_ever_followed,
        feed.is_fully_recorded,
        feed.link_changes,
        feed.arrivals,
        _group_deliveries(feed.arrivals, bursts),
        [_build_loss_view(loss, bursts) for loss in feed.losses],
        list(_iter_ranges(sorted(feed.skipped_positions))),
        cursor_moves,
        cursors.build_lost_counts(feed),
        cursors.find_expired_intervals(feed, cursor_moves),
    )


def _group_deliveries(arrivals: Sequence[Arrival], bursts: Sequence[Burst]) -> list[Delivery]:
    deliveries: list[Delivery] = []
    for arrival in arrivals:
        first = arrival.first
        while first < arrival.end:
            index = bisect_right(bursts, first, key=_get_first) - 1
            end = min(bursts[index].last + 1, arrival.end)
            previous = deliveries[-1] if deliveries else None
            if (
                previous
                and (previous.burst, previous.timing) == (index, arrival.timing)
                and previous.last < first
            ):
                previous.last, previous.end = end - 1, arrival.t
                previous.count += end - first
            else:
                deliveries.append(
                    Delivery(index, first, end - 1, end - first, arrival.t, arrival.t, arrival.timing)
                )
            first = end
    return deliveries


def _build_loss_view(loss: Loss, bursts: Sequence[Burst]) -> LossView:
    positions = [event.entry.position for event in loss.events]
    counts = Counter(bisect_right(bursts, position, key=_get_first) - 1 for position in positions)
    largest = max(counts, key=lambda index: (bursts[index].category == "application", counts[index]))
    return LossView(
        positions[0],
        positions[-1],
        len(positions),
        largest,
        loss.events[0].reason,
        describe_own_events(loss),
        loss.events[0].is_unreported,
        is_minor_loss(loss),
    )


def _iter_ranges(positions: Sequence[int]) -> Iterator[tuple[int, int]]:
    for _, group in groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
        consecutive = [position for _, position in group]
        yield consecutive[0], consecutive[-1] + 1
