"""Checks that each `feed:gap` matches a lost event or a peer restart, and that no cause is used twice.

The checker replays a feed's arrivals and gaps in order, and keeps a `FollowerProgress`. A gap is valid if:

1. the peer has restarted since the boot that the progress covers, unless its history had to survive; or
2. the follower missed a matching event that the progress does not cover yet; or
3. the peer is AgentX, whose responses did not let the follower exclude a loss or a restart; or
4. a frame that the follower may be unable to read was injected into that connection; or
5. the follower crashed before it had saved a cursor, so it cannot know whether it had made contact.

A valid gap advances the progress past its cause, so a second gap for the same cause is a violation.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding
from feedmesh.sim.trace.event_data import get_event_data
from feedmesh.sim.trace.views import Attempt, Boot, BusEntry, Feed
from feedmesh.sim.trace.views.machines import get_index, get_time

# With more event types than this, a ring no longer tracks exactly which types it has evicted.
MAX_EXACT_TYPES = 1024


@dataclass(slots=True)
class FollowerProgress:
    """The part of the peer's bus that the follower has accounted for, by received events and by gaps."""

    boot_number: int = 0  # the peer's restarts up to this boot are accounted for
    index: int = 0  # the events below this index on the peer's bus are accounted for
    anchor: int = -1  # index of the newest event whose id the follower could send as `since`
    last_read: int = -1  # index of the newest event that the follower has received
    attempt_index: int = 0  # the last attempt that certainly gave the follower an anchor


def check_no_false_gap(context: CheckContext) -> Iterator[Finding]:
    yield from context.report_partially_recorded_feeds()
    for feed in context.fully_recorded_feeds:
        if feed.gaps:
            # A rollback changes what the follower knows of its past, so the replay starts again after each.
            boots = feed.follower.boots
            starts = [boot.number for boot in boots if not boot.number or boot.rolled_back_to < math.inf]
            for start, end in pairwise([*starts, len(boots)]):
                yield from _check_feed_gaps(feed, boots[start], boots[end - 1])


def _check_feed_gaps(feed: Feed, first_boot: Boot, last_boot: Boot) -> Iterator[Finding]:
    """Check the gaps from `first_boot` to `last_boot` of the follower, between which there is no rollback."""

    def is_saved(boot: Boot, t: float) -> bool:
        return boot.number <= last_boot.number and t < feed.follower.get_unsaved_from(boot, last_boot)

    # Ignore arrivals that were not saved, because the next process has no record of them.
    saved_arrivals = [entry for entry in feed.arrivals if is_saved(entry.boot, entry.t)]
    missed = _find_missed_entries(feed, saved_arrivals)
    progress, previous = FollowerProgress(), None
    arrivals_done = attempts_done = 0
    unreadable_counts = Counter(
        injected.call for injected in feed.view.injections if injected.kind in ("malformed", "literal")
    )
    # A literal frame can give the follower a cursor that the peer then rejects.
    link = feed.follower.node, feed.peer.node
    forged_times = [it.t for it in feed.view.injections if it.kind == "literal" and it.link == link]
    last_uncertain_boot_number = -1
    for gap in feed.gaps:
        if gap.boot.number > last_boot.number:
            break
        arrival_count = bisect_right(saved_arrivals, gap.index, key=get_index)
        if arrival_count > arrivals_done:
            newest = feed.peer.own_entries[
                max(entry.position for entry in saved_arrivals[arrivals_done:arrival_count])
            ]
            _advance_progress(progress, newest.boot, newest.index + 1)
            progress.last_read = max(progress.last_read, newest.index)
        arrivals_done = arrival_count
        attempt = feed.find_attempt_for(gap)
        while attempt and (earlier := feed.attempts[attempts_done]) is not attempt and earlier.t <= attempt.t:
            if earlier.is_established(feed.view.tolerance_s) and is_saved(
                earlier.boot, earlier.caught_up_time
            ):
                progress.anchor, progress.attempt_index = (
                    max(progress.anchor, earlier.stream.bus_length_at_request - 1),
                    attempts_done,
                )
            attempts_done += 1
        next_received = (
            feed.peer.own_entries[saved_arrivals[arrival_count].position]
            if arrival_count < len(saved_arrivals)
            else None
        )
        new_progress = attempt and _consume_gap_cause(feed, gap, attempt, progress, missed, next_received)
        reason = get_event_data(gap.event).get("reason")
        is_malformed = reason == "malformed"
        if reason == "rejected" and forged_times and forged_times[0] < gap.t:
            del forged_times[0]
            new_progress = progress
        if attempt and (is_malformed or not new_progress):
            # A history commits a gap before it dispatches it, and the next attempt can start meanwhile.
            first = 0 if is_malformed and gap.boot.has_history else attempts_done
            sources = (it for it in feed.attempts[first : attempts_done + 1] if it.boot is attempt.boot)
            calls = [it.stream.opened.call for it in sources if unreadable_counts[it.stream.opened.call]]
            if calls:
                unreadable_counts[calls[-1]] -= 1
                new_progress = progress
        is_first_contact = not arrival_count and gap.boot.number > last_uncertain_boot_number
        if reason == "unknown" and is_first_contact and _may_have_lost_contact(feed, gap.boot):
            last_uncertain_boot_number, new_progress = gap.boot.number, progress
        if not new_progress and gap.boot.number >= first_boot.number:
            peer = feed.peer.node
            message = (
                f"unexpected feed:gap for peer {peer}: "
                f"{'its history is intact' if feed.peer.get_boot_at(gap.t).has_history else 'the peer did not restart'}"
                " and no matching event was lost"
            )
            last_arrival = saved_arrivals[arrival_count - 1] if arrival_count else None
            evidence = (previous, last_arrival, attempt)
            message += " since the previous gap" if previous else ""
            yield CheckFailure(gap.boot, gap.t, message, (*evidence, gap))
        elif new_progress and is_saved(gap.boot, gap.t):
            progress = new_progress
        previous = gap


def _may_have_lost_contact(feed: Feed, boot: Boot) -> bool:
    """Return whether an earlier boot followed the peer and ended with unsaved changes, and none saved a cursor."""

    def is_saved(earlier: Boot, t: float) -> bool:
        if earlier.number >= boot.number:
            return False
        unsaved_from = feed.follower.get_unsaved_from(earlier, boot)
        if earlier.stopped and earlier.stopped.crash:  # Even with a history, it can precede the first commit.
            commit_start = feed.follower.storage.get_unsaved_from(earlier.end, feed.view.tolerance_s)
            unsaved_from = min(unsaved_from, commit_start)
        return t < unsaved_from

    return not any(is_saved(it.boot, it.attempt.caught_up_time) for it in feed.contacts) and any(
        earlier.number < boot.number and not is_saved(earlier, earlier.end) for earlier in feed.boots
    )


def _find_missed_entries(feed: Feed, saved_arrivals: list[BusEntry]) -> list[BusEntry]:
    """Return the peer's events that are not in `saved_arrivals` and whose loss would justify a gap."""
    arrived = {entry.position for entry in saved_arrivals}
    exceeds_type_limit = len({own_entry.event.type for own_entry in feed.peer.own_entries}) > MAX_EXACT_TYPES
    return [
        own_entry
        for own_entry in feed.peer.own_entries
        if own_entry.position not in arrived and (exceeds_type_limit or feed.may_match_filter(own_entry))
    ]


def _consume_gap_cause(
    feed: Feed,
    gap: BusEntry,
    attempt: Attempt,
    progress: FollowerProgress,
    missed: list[BusEntry],
    next_received: BusEntry | None,
) -> FollowerProgress | None:
    """Return `progress` advanced past the cause of `gap`, or `None` if the gap has no cause."""
    peer, tolerance_s = feed.peer, feed.view.tolerance_s
    # The peer can restart between the calls of one attempt.
    peer_boot = next((call.server for call in (*attempt.reads[::-1], attempt.stream) if call.server), None)
    if peer_boot is None or attempt.stream.handled is None:
        return None
    new_progress = replace(progress, anchor=max(progress.anchor, attempt.stream.bus_length_at_request - 1))
    count = bisect_left(missed, progress.index, key=get_index)
    lost = missed[count] if count < len(missed) else None
    if lost and (lost.t > gap.t + tolerance_s or (next_received and lost.index >= next_received.index)):
        lost = None
    if next_boot := peer.find_next_break(progress.boot_number, peer_boot):
        # A history reports the evictions before a break first, and the break in a gap of its own.
        is_eviction = peer_boot.has_history and get_event_data(gap.event).get("reason") == "evicted"
        if not (is_eviction and lost and lost.index < next_boot.first_index):
            _advance_progress(new_progress, next_boot, next_boot.first_index)
            return new_progress
    if lost:
        evicted_before = peer.get_evicted_before_index(peer_boot, attempt.stream.handled.t - tolerance_s)
        lost_boot = lost.boot if peer_boot.has_history else peer_boot
        _advance_progress(new_progress, lost_boot, max(lost.index + 1, evicted_before))
        return new_progress
    if peer_boot.has_history and progress.boot_number < peer_boot.number:
        # For a cursor of an earlier boot, the peer cannot tell whether its ring still has every expired match.
        expired_count = bisect_left(peer.own_entries, progress.index, key=get_index)
        end = bisect_left(peer.own_entries, peer.get_unexpired_from_index(gap.t + tolerance_s), key=get_index)
        if any(feed.may_match_filter(peer.own_entries[it]) for it in range(expired_count, end)):
            _advance_progress(new_progress, peer_boot, progress.index)
            return new_progress
    if peer_boot.shares_ring and _is_loss_possible(feed, gap, peer_boot, progress):
        return new_progress
    return None


def _is_loss_possible(feed: Feed, gap: BusEntry, peer_boot: Boot, progress: FollowerProgress) -> bool:
    """Return whether the follower of an AgentX peer could not exclude a loss.

    AgentX reports only whether one given event is still in its ring, so the follower needs a retained anchor.
    """
    t = gap.t + feed.view.tolerance_s
    has_events = (
        feed.peer.get_end_index(peer_boot) > peer_boot.first_index
        and feed.peer.bus[peer_boot.first_index].t <= t
    )
    retained_from = feed.peer.get_retained_from_index(peer_boot, t)
    if progress.last_read >= retained_from:
        return False
    return (has_events and progress.anchor < retained_from) or _is_uptime_inconclusive(
        feed, gap, peer_boot, progress
    )


def _is_uptime_inconclusive(feed: Feed, gap: BusEntry, peer_boot: Boot, progress: FollowerProgress) -> bool:
    """Return whether the uptime in the `/health` responses could not exclude a restart of the peer.

    A restarted AgentX peer ingests other nodes' events again, so a retained anchor does not exclude one.
    """
    attempts = feed.attempts[progress.attempt_index : bisect_right(feed.attempts, gap.t, key=get_time)]
    reads = [
        read
        for attempt in attempts
        for read in attempt.reads
        if read.opened.path == "/health" and read.response_received
    ]
    if not reads:
        return False
    first, last = reads[0], reads[-1]
    if not (last.handled and last.delivered_chunks and all(read.succeeded for read in reads)):
        return True
    # A slow response or a forward clock skew increases the measured time between two uptime readings.
    uncertainty_s = last.delivered_chunks[-1].t - last.handled.t + feed.view.tolerance_s
    uncertainty_s += sum(
        max(0, skew.by_s) for skew in feed.follower.skews if first.opened.t <= skew.t <= gap.t
    )
    return peer_boot.booted.t + uncertainty_s >= first.opened.t


def _advance_progress(progress: FollowerProgress, boot: Boot, index: int) -> None:
    progress.boot_number = max(progress.boot_number, boot.number)
    progress.index = max(progress.index, index)
