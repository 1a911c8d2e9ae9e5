"""Groups the events of one node into bursts, each of which is drawn as one marker on its lane."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from feedmesh.actors.events.envelope import Envelope
from feedmesh.sim.report.analysis import RunAnalysis
from feedmesh.sim.report.html.structs import PageStruct
from feedmesh.sim.trace.event_data import find_peer_name

Category = Literal["application", "system", "feed-status"]

# Consecutive events of one type that are at most this far apart form a burst.
_BURST_GAP_S = 1.5
# If a lane has more bursts, they are regrouped regardless of type, and then with increasing gaps.
_MAX_BURSTS = 60


class Burst(PageStruct, frozen=True):
    """The events at the positions from `first` to `last`."""

    first: int
    last: int
    category: Category
    label: str
    lost_count: int  # how many of them some follower never received
    is_lost_for_all: bool  # every follower of the node lost each of those


def get_category(event: Envelope) -> Category:
    """Tell the events that a node publishes about itself from the scenario's."""
    if event.kind == "mesh" and event.type in ("feed:down", "feed:up", "feed:gap"):
        return "feed-status"
    is_system = event.kind == "audit" or (event.kind == "mesh" and event.type != "forward")
    return "system" if is_system else "application"


def build_bursts(run: RunAnalysis, node: str) -> list[Burst]:
    events = [entry.event for entry in run.retentions[node].entries]
    categories = [get_category(event) for event in events]
    feeds = [feed for feed in run.feeds if feed.peer.node == node and feed.is_ever_followed]
    losses = [loss for feed in feeds for loss in feed.losses]
    loser_counts = Counter(event.entry.position for loss in losses for event in loss.events)
    boundaries = {loss.events[0].entry.position for loss in losses}
    boundaries.update(loss.events[-1].entry.position + 1 for loss in losses)
    # No burst spans the start or end of a fault, so each event is drawn on the correct side.
    times = run.retentions[node].times
    boundaries.update(bisect_right(times, t) for fault in run.faults for t in (fault.t, fault.end))
    bursts = []
    for first, end in _find_ranges(events, categories, times, boundaries):
        category = "application" if "application" in categories[first:end] else categories[first]
        counts = [loser_counts[position] for position in range(first, end) if position in loser_counts]
        label = "" if category == "system" else _format_label(run, events[first:end])
        is_lost_for_all = set(counts) == {len(feeds)}
        bursts.append(Burst(first, end - 1, category, label, len(counts), is_lost_for_all))
    return bursts


def _find_ranges(
    events: Sequence[Envelope], categories: Sequence[Category], times: Sequence[float], boundaries: set[int]
) -> list[tuple[int, int]]:
    """Return the start and end position of each burst. A burst starts at each of `boundaries`."""
    required_starts = {0, len(events), *boundaries}
    for position, category in enumerate(categories):
        if category == "feed-status":
            required_starts |= {position, position + 1}
    keys = [
        it.type if category == "application" else "" for it, category in zip(events, categories, strict=True)
    ]
    starts = required_starts | {it for it in range(1, len(keys)) if keys[it] != keys[it - 1]}
    gap_s = _BURST_GAP_S
    while True:
        idle_starts = {it for it in range(1, len(times)) if times[it] - times[it - 1] > gap_s}
        ranges = list(pairwise(sorted(starts | idle_starts)))
        if sum(categories[first] == "application" for first, _ in ranges) <= _MAX_BURSTS:
            return ranges
        if starts is not required_starts:
            starts = required_starts
        elif idle_starts:
            gap_s *= 4
        else:
            return ranges


def _format_label(run: RunAnalysis, events: Sequence[Envelope]) -> str:
    first, last = events[0], events[-1]
    if get_category(first) == "feed-status":
        peer = find_peer_name(first, tuple(run.view.machines))
        return f"{first.type} about {peer}" if peer and len(run.feeds) > 1 else first.type
    if any(event.type != first.type for event in events):
        return ""
    if first.kind not in ("status", "announce"):
        return first.type
    # A scenario's `status` events differ only in their summaries, which end in a number.
    last_number = len(events) > 1 and re.search(r"\d+$", last.summary)
    return f"{first.summary} to {last_number[0]}" if last_number else first.summary
