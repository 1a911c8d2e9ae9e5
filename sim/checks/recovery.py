"""Checks that a feed recovers in time after faults end, and how a follower treats an old peer.

An old peer runs a version without a feed. It must be logged once, retried at `oldPeerRetry` intervals, and
cause no status events. After its upgrade, the recovery deadline is extended by one retry interval.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import groupby, zip_longest
from typing import NamedTuple

from feedmesh.sim.checks.outages import get_down_up_events
from feedmesh.sim.checks.results import (
    CheckContext,
    CheckFailure,
    Finding,
    describe_event,
    get_recovery_timeout_s,
    get_time_limits,
)
from feedmesh.sim.trace import Trace
from feedmesh.sim.trace.records import Began, Booted, Logged, Reloaded
from feedmesh.sim.trace.views import Attempt, Boot, Feed, TraceView, build_feeds, intervals
from feedmesh.sim.trace.views.machines import VERSIONS_WITHOUT_FEED, get_time

# Allows for floating-point error, because a deadline often coincides with the end of the run.
_ROUNDING_S = 1e-6


class FaultFreeInterval(NamedTuple):
    """An interval in which the peer is followed, has a feed, and is reachable without faults."""

    start: float
    end: float
    deadline: float  # the feed must be up and caught up by this time
    was_old: bool


def find_fault_free_intervals(feed: Feed, boot: Boot) -> list[FaultFreeInterval]:
    limit_s, _, retry_s = get_time_limits(boot)
    fault_free = []
    for followed in feed.get_followed_intervals(boot):
        for start, end in intervals.find_free_intervals(feed.unavailable_intervals, *followed):
            # A legacy response can still be in flight when the upgraded peer starts.
            was_old = intervals.has_overlap(
                feed.old_peer_intervals, start + _ROUNDING_S, min(end, start + limit_s)
            )
            deadline = start + limit_s + (retry_s if was_old else 0) + feed.view.tolerance_s - _ROUNDING_S
            deadline = feed.follower.extend_deadline(boot, start, deadline)
            fault_free.append(FaultFreeInterval(start, end, deadline, was_old))
    return fault_free


def get_settling_time_s(trace: Trace) -> float:
    """Return the time to allow for convergence: the recovery timeout plus any pending old-peer retry."""
    configured = [record for record in trace if type(record) is Booted or type(record) is Reloaded]
    wait_s = max((get_recovery_timeout_s(record.settings.mesh.feed) for record in configured), default=0)
    tolerance_s = trace[0].slack_s if isinstance(trace[0], Began) else 0.0
    boots = [record for record in configured if type(record) is Booted]
    versions = {boot.node: boot.version for boot in boots}
    # Indexing the whole trace is slow, and a retry matters only if a node was upgraded to have a feed.
    upgraded = any(
        boot.version in VERSIONS_WITHOUT_FEED and versions[boot.node] not in VERSIONS_WITHOUT_FEED
        for boot in boots
    )
    retries = map(_get_pending_retry_s, build_feeds(TraceView(trace)) if upgraded else ())
    return wait_s + tolerance_s + max(retries, default=0)


def _get_pending_retry_s(feed: Feed) -> float:
    boot = feed.follower.boots[-1]
    is_classified_as_old = boot.version == feed.version and intervals.has_overlap(
        feed.old_peer_intervals, feed.view.end, math.inf
    )
    is_pending = is_classified_as_old and feed.peer.boots[-1].version not in VERSIONS_WITHOUT_FEED
    return get_time_limits(boot).max_retry_s if is_pending else 0


def check_recovers(context: CheckContext) -> Iterator[Finding]:
    yield from context.report_partially_recorded_feeds()
    for feed in context.fully_recorded_feeds:
        yield from _check_recovery_deadlines(feed, was_old=False)


def check_old_peer_quiet(context: CheckContext) -> Iterator[Finding]:
    yield from context.report_partially_recorded_feeds()
    for feed in context.fully_recorded_feeds:
        if feed.old_peer_intervals:
            yield from _check_recovery_deadlines(feed, was_old=True)
            for boot, attempts in groupby(feed.attempts, lambda attempt: attempt.boot):
                yield from _check_old_peer_periods(feed, boot, list(attempts))


def _check_recovery_deadlines(feed: Feed, *, was_old: bool) -> Iterator[Finding]:
    for boot in feed.boots:
        transitions = get_down_up_events(feed, boot)
        for interval in find_fault_free_intervals(feed, boot):
            if interval.was_old != was_old or interval.deadline > interval.end:
                continue
            deadline_text = f"{interval.deadline - interval.start:.0f} s after the last fault or upgrade"
            count = bisect_right(transitions, interval.deadline, key=get_time)
            if (
                count
                and (down := transitions[count - 1]).event.type == "feed:down"
                and down.t < interval.deadline
            ):
                message = f"no feed:up had followed its feed:down for peer {feed.peer.node} {deadline_text}"
                yield CheckFailure(boot, interval.deadline, message, (down,))
            count = bisect_left(feed.matching_entries, interval.start, key=get_time)
            if count and not _has_caught_up(feed, count - 1, interval.deadline):
                missing = feed.matching_entries[count - 1]
                yield CheckFailure(
                    boot,
                    interval.deadline,
                    f"{describe_event(missing)} had not arrived {deadline_text}",
                    (missing,),
                )


def _has_caught_up(feed: Feed, newest_index: int, deadline: float) -> bool:
    """Return whether `feed.matching_entries[newest_index]` was received or evicted by `deadline`.

    Evicted events are checked by `no-silent-loss`.
    """
    own_entry = feed.matching_entries[newest_index]
    if (arrival := feed.received.get(own_entry.position)) and arrival.t <= deadline:
        return True
    return own_entry.index < feed.peer.get_retained_from_index(feed.peer.get_boot_at(deadline), deadline)


def _check_old_peer_periods(feed: Feed, boot: Boot, attempts: list[Attempt]) -> Iterator[Finding]:
    """Check each period from a legacy stream's first frame until the peer responds with a feed."""
    peer = feed.peer.node
    lines = [logged for logged in boot.log if logged.line.startswith(f"peer {peer} not followed")]
    for start, end in feed.get_followed_intervals(boot):
        period_attempts: list[Attempt] = []
        first, last = bisect_left(attempts, start, key=get_time), bisect_right(attempts, end, key=get_time)
        for attempt in attempts[first:last]:
            if period_attempts and attempt.stream_kind == "feed":
                yield from _check_old_peer_period(feed, boot, period_attempts, attempt.t, lines)
                period_attempts = []
            elif period_attempts or (
                attempt.stream_kind == "legacy" and attempt.stream.find_first_frame_time() is not None
            ):
                period_attempts.append(attempt)
        if period_attempts:
            yield from _check_old_peer_period(feed, boot, period_attempts, end, lines)
    # The peer may be upgraded and then downgraded, and each downgrade may be logged.
    period_count = sum(
        stream_kind == "legacy"
        for stream_kind, _ in groupby(filter(None, (attempt.stream_kind for attempt in attempts)))
    )
    if len(lines) > max(period_count, 1):
        yield CheckFailure(boot, lines[1].t, f"it logged {len(lines)} times that {peer} is old", lines[:3])


def _check_old_peer_period(
    feed: Feed, boot: Boot, attempts: list[Attempt], end: float, lines: list[Logged]
) -> Iterator[Finding]:
    peer, tolerance_s, first = feed.peer.node, feed.view.tolerance_s, attempts[0].stream
    detection_time = first.find_first_frame_time() or attempts[0].t
    count = bisect_right(feed.status_events, detection_time + tolerance_s, key=get_time)
    published_times = map(feed.follower.get_earliest_publish_time, feed.status_events[count:])
    count += next(
        (index for index, t in enumerate(published_times) if t > detection_time), len(feed.status_events)
    )
    if count < len(feed.status_events) and (status_event := feed.status_events[count]).t < end:
        message = f"it emitted {status_event.event.type} for peer {peer}, which it had classified as old"
        yield CheckFailure(boot, status_event.t, message, (first.opened, first.response_sent, status_event))
    # Only feedmesh's log is guaranteed to be in the trace.
    if not lines and end > detection_time + tolerance_s and boot.version == "feedmesh":
        yield CheckFailure(
            boot, detection_time, f"it did not log that {peer} is old", (first.opened, first.response_sent)
        )
    limits = get_time_limits(boot)
    longest_s = limits.max_retry_s + limits.recovery_timeout_s + tolerance_s
    # Jitter may shorten a wait, but not by more than half.
    shortest_s = limits.min_retry_s / 2 - tolerance_s
    for attempt, next_attempt in zip_longest(attempts, attempts[1:]):
        next_time = next_attempt.t if next_attempt else end
        if next_time - attempt.t - feed.follower.storage.get_paused_s(attempt.t, next_time) > longest_s:
            message = f"it did not retry old peer {peer} for {next_time - attempt.t:.0f} s"
            yield CheckFailure(boot, attempt.t + longest_s, message, (attempt.stream.opened,))
        elif next_attempt and next_time - attempt.t < shortest_s and len(boot.periods) == 1:
            message = f"it retried old peer {peer} after only {next_time - attempt.t:.0f} s"
            yield CheckFailure(boot, next_time, message, (attempt.stream.opened, next_attempt.stream.opened))
