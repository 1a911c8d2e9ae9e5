"""Checks that an open, fault-free feed delivers events as they are published, and heartbeats when idle."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise

from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding, describe_event
from feedmesh.sim.trace.views import Attempt, Boot, Feed, TraceView, intervals
from feedmesh.sim.trace.views.machines import get_index, get_time

# The time that a node may take to react to an event when neither the network nor its disk delays it.
REACTION_TIMEOUT_S = 1.0
# A heartbeat frame has a comment and a cursor, and is shorter than any event frame.
_MAX_HEARTBEAT_BYTES = 120


def get_delivery_timeout_s(view: TraceView) -> float:
    """Return the time limit for one event. It includes a round trip, for a stream that is under flow control."""
    return REACTION_TIMEOUT_S + 2 * view.max_latency_s + view.tolerance_s


def check_live_delivery(context: CheckContext) -> Iterator[Finding]:
    yield from context.report_partially_recorded_feeds()
    for feed in context.fully_recorded_feeds:
        for attempt in feed.attempts:
            if (server := attempt.stream.server) and (start := attempt.caught_up_time) < math.inf:
                end = min(attempt.end, server.end, feed.view.end)
                yield from _check_events(feed, attempt, server, start + feed.view.tolerance_s, end)
                yield from _check_heartbeats(feed, attempt, server, end)


def _is_fault_free(feed: Feed, start: float, end: float) -> bool:
    return not (
        intervals.has_overlap(feed.fault_intervals, start, end)
        or feed.follower.storage.is_impaired(start, end)
        or feed.peer.storage.is_impaired(start, end)
    )


def _check_events(feed: Feed, attempt: Attempt, server: Boot, start: float, end: float) -> Iterator[Finding]:
    """Check that the feed never stalls while an event that was published in `(start, end]` is undelivered."""
    own_entries, timeout_s = feed.peer.own_entries, get_delivery_timeout_s(feed.view)
    first, last = (bisect_right(own_entries, t, key=get_time) for t in (start, end))
    for own_entry in own_entries[first:last]:
        arrival = feed.received.get(own_entry.position)
        arrival_time = arrival.t if arrival else math.inf
        if arrival_time <= own_entry.t + timeout_s or own_entry.event.type in attempt.skipped_types:
            continue
        # Behind a backlog, the limit counts from the previous arrival.
        count = (
            bisect_left(feed.arrivals, arrival.index, key=get_index)
            if arrival
            else bisect_right(feed.arrivals, end, key=get_time)
        )
        since = max(own_entry.t, feed.arrivals[count - 1].t if count else 0)
        deadline = since + timeout_s
        if deadline < min(arrival_time, end) and _is_fault_free(feed, own_entry.t, deadline):
            event_id = own_entry.event.id.encode()
            was_sent = event_id in b"".join(c.data for c in attempt.stream.written_chunks if c.t <= deadline)
            # A peer cannot send while earlier data fills the connection.
            if was_sent or _is_idle(attempt, deadline):
                outcome = (
                    "was sent but not delivered" if was_sent else f"was not sent to {feed.follower.node}"
                )
                message = f"{describe_event(own_entry)} {outcome} within {timeout_s:.1f} s on an open stream"
                boot = attempt.boot if was_sent else server
                yield CheckFailure(boot, deadline, message, (attempt.stream.opened, own_entry, arrival))
            return
        if not arrival:
            return  # The stream delivers no later event either, or `no-silent-loss` reports it.


def _is_idle(attempt: Attempt, t: float) -> bool:
    """Return whether the follower had received by `t` all that the peer had written, except a heartbeat."""
    written, delivered = (
        sum(len(chunk.data) for chunk in chunks if chunk.t <= t)
        for chunks in (attempt.stream.written_chunks, attempt.stream.delivered_chunks)
    )
    return written - delivered < _MAX_HEARTBEAT_BYTES


def _check_heartbeats(feed: Feed, attempt: Attempt, server: Boot, end: float) -> Iterator[Finding]:
    # One heartbeat may be skipped, because the stream was busy when it was due.
    heartbeat_s = max(settings.mesh.feed.heartbeat_s for _, settings in server.periods)
    timeout_s = 2 * heartbeat_s + get_delivery_timeout_s(feed.view)
    for previous, t in pairwise([*map(get_time, attempt.stream.written_chunks), end]):
        deadline = previous + timeout_s
        if deadline < t and deadline < end and _is_fault_free(feed, previous, deadline):
            message = f"it sent {feed.follower.node} no heartbeat for {timeout_s:.0f} s on an open stream"
            yield CheckFailure(server, deadline, message, (attempt.stream.opened,))
