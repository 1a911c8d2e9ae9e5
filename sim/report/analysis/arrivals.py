"""Groups the events that a follower received from one peer, and classifies their timing."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import chain
from typing import Literal

from msgspec import Struct

from feedmesh.actors.feed import LinkState
from feedmesh.sim.report.analysis.links import LinkChange
from feedmesh.sim.report.analysis.timestamps import UniqueTimestamps
from feedmesh.sim.trace.views import Feed
from feedmesh.sim.trace.views.machines import get_index

Timing = Literal["live", "late", "duplicate", "reordered"]

# An event that takes longer to arrive counts as late. So does one that was published while the link was not up.
_MAX_LIVE_DELAY_S = 1.0


class Arrival(Struct, array_like=True, gc=False):
    """The peer's events at the positions `[first, end)` arrived at `t`."""

    t: float
    first: int
    end: int
    timing: Timing


def build_arrivals(
    feeds: Sequence[Feed],
    publish_times: Sequence[float],
    link_changes: Sequence[LinkChange],
    timestamps: UniqueTimestamps,
) -> list[Arrival]:
    is_published_while_up = [False] * len(publish_times)
    for change in link_changes:
        first = bisect_right(publish_times, change.t)
        is_published_while_up[first:] = [change.state is LinkState.UP] * (len(publish_times) - first)
    arrivals: list[Arrival] = []
    last, newest_position, first_arrivals = None, -1, feeds[0].received
    for entry in sorted(chain.from_iterable(feed.arrivals for feed in feeds), key=get_index):
        position, t = entry.position, timestamps.get_entry_time(entry)
        if position >= len(publish_times):
            continue
        timing: Timing
        if first_arrivals[position] is not entry:
            timing = "duplicate"
        elif position < newest_position:
            timing = "reordered"
        else:
            newest_position = position
            is_live = is_published_while_up[position] and t - publish_times[position] <= _MAX_LIVE_DELAY_S
            timing = "live" if is_live else "late"
        if last and last.t == t and last.end == position and last.timing == timing:
            last.end += 1
        else:
            arrivals.append(last := Arrival(t, position, position + 1, timing))
    return arrivals
