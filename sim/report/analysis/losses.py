"""The events of one peer that a follower never received, with the cause of each loss."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from feedmesh.actors.feed import LinkState
from feedmesh.sim.checks import loss as loss_checks
from feedmesh.sim.checks.results import is_fully_recorded
from feedmesh.sim.report.analysis.faults import FaultInterval
from feedmesh.sim.report.analysis.links import LinkChange
from feedmesh.sim.report.analysis.retention import Retention
from feedmesh.sim.report.analysis.timestamps import UniqueTimestamps
from feedmesh.sim.trace.views import BusEntry, Feed
from feedmesh.sim.trace.views.machines import VERSIONS_WITHOUT_FEED

# These complete "published while ..." if no fault applies.
_STATE_CONDITIONS = {
    LinkState.UP: "the feed was up",
    LinkState.CONNECTING: "{follower} was not connected",
    LinkState.DOWN: "{follower} was not connected",
    LinkState.OLD: "{follower} treated {peer} as an old peer",
    LinkState.OFF: "{follower} was not following {peer}",
}


class LostEvent(NamedTuple):
    entry: BusEntry  # on the peer's bus
    cause: str
    reason: str  # `cause` in words
    t: float  # when it became certain that the event would not arrive
    passed_at: float  # when the follower's cursor moved past it; infinity if it never did
    gap: BusEntry | None  # the `feed:gap` that reported it
    is_unreported: bool  # `no-silent-loss` requires a `feed:gap` for it, and there is none


@dataclass(frozen=True)
class Loss:
    """Lost events with the same cause and the same `feed:gap`, between which the follower received none."""

    follower: str
    peer: str
    events: list[LostEvent]
    condition_counts: Counter[str]  # by what completes "published while ..."

    @cached_property
    def t(self) -> float:
        """When the last of the events was lost."""
        return max(event.t for event in self.events)

    @cached_property
    def type_counts(self) -> Counter[str]:
        return Counter(event.entry.event.type for event in self.events)


class LossFinder:
    """Classifies the events that are missing from `feeds`, which all have the same follower and peer."""

    def __init__(
        self,
        feeds: Sequence[Feed],
        retention: Retention,
        link_changes: Sequence[LinkChange],
        faults: Sequence[FaultInterval],
        timestamps: UniqueTimestamps,
    ) -> None:
        self._feeds = feeds
        self._retention = retention
        self._link_changes = link_changes
        self._timestamps = timestamps
        self._follower, self._peer = link = feeds[0].follower.node, feeds[0].peer.node
        self._faults = [it for it in faults if it.condition and (it.node == link[0] or link in it.links)]
        # Each of these is by position.
        self._unreported: set[int] = set()
        self._retained: set[int] = set()
        self._passes: dict[int, tuple[float, BusEntry | None]] = {}  # the earliest, and its gap
        for feed in feeds:
            if is_fully_recorded(feed) and feed.version not in VERSIONS_WITHOUT_FEED:
                self._add_checker_results(feed)
        self.missing_positions = self._unreported | self._retained | find_missing_positions(feeds)

    def _add_checker_results(self, feed: Feed) -> None:
        for missing in loss_checks.find_missing_ranges(feed):
            self._unreported.update(it.position for it in loss_checks.find_unreported_entries(feed, missing))
            self._retained.update(it.position for it in loss_checks.find_retained_entries(feed, missing))
        get_time, removals = self._timestamps.get_entry_time, self._retention.removals
        for missing in loss_checks.find_missing_ranges(feed, include_pending=True):
            gaps = loss_checks.find_gaps_in_range(feed, missing)
            for entry in missing.lost:
                if entry.position >= len(removals):
                    break
                covering = [gap for gap in gaps if loss_checks.is_covered(feed, entry, gap)]
                # An earlier gap in the range is about earlier events.
                later = (gap for gap in covering if get_time(gap) >= removals[entry.position].t)
                gap = next(later, covering[-1] if covering else None)
                if (passed_by := gap or missing.after) and (
                    get_time(passed_by) < self._passes.get(entry.position, (math.inf,))[0]
                ):
                    self._passes[entry.position] = max(get_time(passed_by), get_time(entry)), gap

    def iter_losses(self) -> Iterator[Loss]:
        if not all(map(is_fully_recorded, self._feeds)):
            return
        entries = self._retention.entries
        received = sorted(self._feeds[0].received) if self.missing_positions else []
        lost_events = (
            self._classify_entry(entries[it]) for it in sorted(self.missing_positions) if it < len(entries)
        )
        for _, group in groupby(
            filter(None, lost_events),
            lambda it: (bisect_right(received, it.entry.position), it.reason, it.gap, it.is_unreported),
        ):
            events = list(group)
            conditions = (self._describe_condition(it.entry) for it in events if it.cause != "noFeed")
            yield Loss(self._follower, self._peer, events, Counter(conditions))

    def _classify_entry(self, entry: BusEntry) -> LostEvent | None:
        """Return `None` for an event that was still on its way when the run ended."""
        position, peer = entry.position, self._peer
        passed_at, gap = self._passes.get(position, (math.inf, None))
        is_unreported = position in self._unreported
        t, cause, reason = self._retention.removals[position]
        if entry.boot.version in VERSIONS_WITHOUT_FEED:
            t = passed_at = self._retention.times[position]
            cause, reason = "noFeed", f"{peer} ran {entry.boot.version}, which has no feed"
        elif position in self._retained or t >= passed_at:
            if entry.t >= self._pending_from and passed_at == math.inf and not is_unreported:
                return None
            if (request_time := self._request_times.get(entry.event.id)) is not None:
                t = passed_at = min(passed_at, max(request_time, self._retention.times[position]))
                cause, reason = "discarded", f"sent by {peer}, but discarded by {self._follower}"
            elif passed_at < math.inf:
                store = "history" if entry.boot.has_history else "ring"
                t, cause, reason = passed_at, "skipped", f"skipped, although still in {peer}'s {store}"
            else:
                t, cause, reason = self._timestamps.end, "unread", "still unread when the run ended"
        return LostEvent(entry, cause, reason, t, passed_at, None if is_unreported else gap, is_unreported)

    @cached_property
    def _pending_from(self) -> float:
        """The publish time from which an event was not yet due when the run ended."""
        cutoff_time = max(map(loss_checks.get_delivery_cutoff_time, self._feeds))
        return math.inf if cutoff_time == -math.inf else cutoff_time

    @cached_property
    def _request_times(self) -> dict[str, float]:
        """By event id: the time of the last request whose response brought the event to the follower."""
        return {
            event_id: self._timestamps.get_record_time(call.opened)
            for feed in self._feeds
            for attempt in feed.attempts
            for call in (attempt.stream, attempt.catch_up_call)
            for event_id in call.get_delivered_ids()
        }

    def _describe_condition(self, entry: BusEntry) -> str:
        t = self._retention.times[entry.position]
        conditions = dict.fromkeys(fault.condition for fault in self._faults if fault.t <= t < fault.end)
        changes = self._link_changes
        state = changes[max(0, bisect_right(changes, t, key=itemgetter(0)) - 1)].state
        default = _STATE_CONDITIONS[state].format(follower=self._follower, peer=self._peer)
        return " and ".join(conditions) or default


def find_missing_positions(feeds: Sequence[Feed]) -> set[int]:
    """Return the positions that every version of the follower requested, and none received."""
    missing = [{entry.position for entry in feed.lost_entries} for feed in feeds if feed.attempts]
    return set.intersection(*missing) if missing else set()
