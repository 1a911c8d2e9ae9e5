"""Checks that an event is lost only when the peer no longer retains it, and that `feed:gap` reports it."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from feedmesh.sim.checks.first_contact import get_known_contact_time
from feedmesh.sim.checks.recovery import find_fault_free_intervals
from feedmesh.sim.checks.results import (
    CheckContext,
    CheckFailure,
    Finding,
    MissingEvidence,
    describe_event,
    get_time_limits,
)
from feedmesh.sim.trace.views import Boot, BusEntry, Feed
from feedmesh.sim.trace.views.machines import get_index


class MissingRange(NamedTuple):
    """Consecutive matching events that the follower never received, and the arrivals on either side."""

    lost: list[BusEntry]  # on the peer's bus
    before: BusEntry | None  # on the follower's bus, as is `after`
    after: BusEntry | None
    boot: Boot  # the follower's boot when it passed the range or the run ended
    t: float


def check_no_silent_loss(context: CheckContext) -> Iterator[Finding]:
    yield from context.report_partially_recorded_feeds()
    tolerance_s = context.view.tolerance_s
    for feed in context.fully_recorded_feeds:
        for missing in find_missing_ranges(feed):
            if unreported := find_unreported_entries(feed, missing):
                when = f"before {describe_event(missing.after)}" if missing.after else "by the end of the run"
                message = f"{_describe_events(unreported)} never arrived, and no feed:gap was emitted {when}"
                yield CheckFailure(missing.boot, missing.t, message, _build_evidence(unreported, missing))
            elif (
                tolerance_s
                and (uncovered := _find_uncovered_entries(feed, missing))
                and uncovered[-1].t > _get_earliest_contact_time(feed)
            ):
                reason = f"events of {feed.peer.node} were lost within {tolerance_s:g} s of first contact"
                yield MissingEvidence(missing.boot, reason)


def find_unreported_entries(feed: Feed, missing: MissingRange) -> list[BusEntry]:
    """Return the members of `missing.lost` that need a `feed:gap` and have none."""
    contact_time = get_known_contact_time(feed, missing.boot)
    uncovered = _find_uncovered_entries(feed, missing)
    return [own_entry for own_entry in uncovered if own_entry.t - feed.view.tolerance_s > contact_time]


def _find_uncovered_entries(feed: Feed, missing: MissingRange) -> list[BusEntry]:
    gaps = find_gaps_in_range(feed, missing)
    return [own_entry for own_entry in missing.lost if not (gaps and is_covered(feed, own_entry, gaps[-1]))]


def find_gaps_in_range(feed: Feed, missing: MissingRange) -> list[BusEntry]:
    """Return the follower's `feed:gap` events between `missing.before` and `missing.after`."""
    start = bisect_right(feed.gaps, missing.before.index if missing.before else -1, key=get_index)
    end = bisect_right(feed.gaps, missing.after.index if missing.after else math.inf, key=get_index)
    return feed.gaps[start:end]


def is_covered(feed: Feed, own_entry: BusEntry, gap: BusEntry) -> bool:
    """Return whether `gap` can report the loss of `own_entry`, which requires that it was published by then."""
    return own_entry.t - feed.view.tolerance_s <= gap.t


def _get_earliest_contact_time(feed: Feed) -> float:
    """Return when the follower first had an open feed, even if it closed within the timing tolerance."""
    return min((attempt.caught_up_time for attempt in feed.attempts), default=math.inf)


def check_full_catch_up(context: CheckContext) -> Iterator[Finding]:
    yield from context.report_partially_recorded_feeds()
    for feed in context.fully_recorded_feeds:
        for missing in find_missing_ranges(feed):
            if retained := find_retained_entries(feed, missing):
                store = "history" if _find_serving_boot(feed, missing).has_history else "ring"
                message = f"{_describe_events(retained)} never arrived, although retained in {feed.peer.node}'s {store}"
                yield CheckFailure(missing.boot, missing.t, message, _build_evidence(retained, missing))


def find_retained_entries(feed: Feed, missing: MissingRange) -> list[BusEntry]:
    """Return the members of `missing.lost` that the peer could still serve when the follower passed them."""
    # Eviction is oldest first, so an event retained now was retained when the follower passed it.
    peer_boot, t = _find_serving_boot(feed, missing), missing.t + feed.view.tolerance_s
    return [own_entry for own_entry in missing.lost if _was_servable(feed, own_entry, peer_boot, t)]


def _find_serving_boot(feed: Feed, missing: MissingRange) -> Boot:
    """Return the peer's boot that had to supply the events of `missing`.

    An AgentX peer can restart between opening the stream, which has `missing.after`, and serving the catch-up.
    """
    if not (arrival := missing.after):
        return feed.peer.boots[-1]
    boot, attempt = feed.peer.own_entries[arrival.position].boot, feed.find_attempt_for(arrival)
    return (attempt.catch_up_call.server or boot) if attempt and attempt.stream.server is boot else boot


def _was_servable(feed: Feed, own_entry: BusEntry, peer_boot: Boot, t: float) -> bool:
    """Return whether each boot up to `t` that can have moved the cursor past `own_entry` retained it."""
    peer = feed.peer
    last_boot = peer.get_boot_at(t) if peer_boot.has_history else peer_boot
    boots = peer.boots[min(own_entry.boot.number + 1, peer_boot.number) : last_boot.number + 1]
    if own_entry.boot is peer_boot:  # A later boot with no history serves no event of this one.
        boots = [boot for boot in boots if boot is peer_boot or boot.has_history]
    return all(peer.is_retained(own_entry, boot, t) for boot in boots)


def find_missing_ranges(feed: Feed, *, include_pending: bool = False) -> Iterator[MissingRange]:
    """Yield the ranges in order. With `include_pending`, the last also has events that were not yet due."""
    if not feed.lost_entries:
        return
    first_arrivals = {entry.position: entry for entry in reversed(feed.arrivals)}
    positions = sorted(first_arrivals)
    for count, group in groupby(
        feed.lost_entries, lambda own_entry: bisect_right(positions, own_entry.position)
    ):
        before = first_arrivals[positions[count - 1]] if count else None
        if count < len(positions):
            after = first_arrivals[positions[count]]
            if before and before.index > after.index:  # A follower whose data was deleted reread a history.
                before = None
            yield MissingRange(list(group), before, after, after.boot, after.t)
        else:
            cutoff_time = math.inf if include_pending else get_delivery_cutoff_time(feed)
            if lost := [own_entry for own_entry in group if own_entry.t < cutoff_time]:
                yield MissingRange(lost, before, None, feed.boots[-1], feed.view.end)


def get_delivery_cutoff_time(feed: Feed) -> float:
    """Return the time before which published events must have arrived by the end of the run.

    Returns negative infinity unless the run ended fault-free and after the feed's recovery deadline.
    """
    view, boot = feed.view, feed.follower.boots[-1]
    fault_free = find_fault_free_intervals(feed, boot) if boot.version == feed.version else []
    if (
        view.settled_time is None
        or not fault_free
        or fault_free[-1].end < view.end
        or fault_free[-1].deadline > view.end
    ):
        return -math.inf
    # Allow a sixth of the recovery timeout for events that are still in flight.
    return view.end - get_time_limits(boot).recovery_timeout_s / 6 - view.tolerance_s


def _describe_events(lost: list[BusEntry]) -> str:
    return describe_event(lost[0]) + (f" and {len(lost) - 1} more" if len(lost) > 1 else "")


def _build_evidence(lost: list[BusEntry], missing: MissingRange) -> tuple[BusEntry | None, ...]:
    return (missing.before, lost[0], lost[-1] if len(lost) > 1 else None, missing.after)
