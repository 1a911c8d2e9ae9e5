"""Checks that `feed:down` is emitted once when a peer times out, and only after a fault."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise

from feedmesh.sim.checks.results import (
    CheckContext,
    CheckFailure,
    Finding,
    get_recovery_timeout_s,
    get_time_limits,
)
from feedmesh.sim.trace.event_data import get_event_data
from feedmesh.sim.trace.views import Boot, BusEntry, Feed, intervals
from feedmesh.sim.trace.views.machines import get_time

# A boot is recorded shortly before the process listens, and a reload shortly before it takes effect.
STARTUP_WINDOW_S = 1.0


def get_down_up_events(feed: Feed, boot: Boot) -> list[BusEntry]:
    first = bisect_left(feed.status_events, boot.number, key=lambda status_event: status_event.boot.number)
    end = bisect_right(feed.status_events, boot.number, key=lambda status_event: status_event.boot.number)
    return [
        status_event
        for status_event in feed.status_events[first:end]
        if status_event.event.type in ("feed:down", "feed:up")
    ]


def check_down_up_alternate(context: CheckContext) -> Iterator[Finding]:
    yield from context.report_partially_recorded_feeds()
    for feed in context.fully_recorded_feeds:
        for boot in feed.boots:
            for previous, status_event in pairwise([None, *get_down_up_events(feed, boot)]):
                if status_event and status_event.event.type == (
                    previous.event.type if previous else "feed:up"
                ):
                    detail = "twice in a row" if previous else "with no feed:down before it"
                    message = f"it emitted {status_event.event.type} for peer {feed.peer.node} {detail}"
                    yield CheckFailure(boot, status_event.t, message, (previous, status_event))


def check_down_is_said(context: CheckContext) -> Iterator[Finding]:
    yield from context.report_partially_recorded_feeds()
    for feed in context.fully_recorded_feeds:
        receive_times = sorted(_iterate_response_times(feed))
        excused_intervals = intervals.merge_intervals(
            [
                *feed.old_peer_intervals,
                *feed.first_save_intervals,
                *feed.follower.storage.pauses,
                *feed.follower.get_blocked_intervals(),
            ]
        )
        for boot in feed.boots:
            transitions, limit_s = get_down_up_events(feed, boot), get_time_limits(boot).recovery_timeout_s
            for followed in feed.get_followed_intervals(boot):
                for start, end in intervals.find_free_intervals(excused_intervals, *followed):
                    times_in_interval = receive_times[
                        bisect_left(receive_times, start) : bisect_right(receive_times, end)
                    ]
                    yield from _check_unreported_timeouts(
                        feed, boot, [start, *times_in_interval, end], transitions, limit_s
                    )
            yield from _check_down_reasons(feed, transitions)


def _iterate_response_times(feed: Feed) -> Iterator[float]:
    """Yield when each line of a stream and each catch-up response ended. Fewer bytes are not a response."""
    for attempt in feed.attempts:
        if attempt.stream.status == 200:
            yield from (chunk.t for chunk in attempt.stream.delivered_chunks if b"\n" in chunk.data)
        for read in attempt.reads:
            if read.status == 200:
                yield from (chunk.t for chunk in read.delivered_chunks[-1:])


def _check_unreported_timeouts(
    feed: Feed, boot: Boot, receive_times: list[float], transitions: list[BusEntry], limit_s: float
) -> Iterator[Finding]:
    for last_time, next_time in pairwise(receive_times):
        deadline = last_time + limit_s + feed.view.tolerance_s
        if next_time > deadline and next_time > (
            deadline := feed.follower.extend_deadline(boot, last_time, deadline)
        ):
            count = bisect_right(transitions, deadline, key=get_time)
            if not count or transitions[count - 1].event.type != "feed:down":
                message = (
                    f"{feed.peer.node} had not responded for {limit_s:.0f} s, and no feed:down was emitted"
                )
                attempt_count = bisect_right(feed.attempts, deadline, key=get_time)
                attempts = [
                    attempt.stream.opened
                    for attempt in feed.attempts[max(0, attempt_count - 2) : attempt_count]
                ]
                yield CheckFailure(
                    boot, deadline, message, (*attempts, transitions[count - 1] if count else None)
                )


def _check_down_reasons(feed: Feed, transitions: list[BusEntry]) -> Iterator[Finding]:
    for down in transitions:
        if down.event.type == "feed:down":
            reason = get_event_data(down.event).get("reason")
            attempt = feed.find_attempt_for(down)
            stream = attempt.stream if attempt else None
            if not reason:
                yield CheckFailure(down.boot, down.t, "its feed:down has no reason", (down,))
            elif stream and stream.status == 401 and stream.response_received and "401" not in reason:
                message = f"{feed.peer.node} rejected its token, but its feed:down reason omits 401"
                publish_time = feed.follower.get_earliest_publish_time(down)
                if stream.response_received.t + feed.view.tolerance_s <= publish_time:
                    yield CheckFailure(
                        down.boot, down.t, message, (stream.opened, stream.response_sent, down)
                    )


def check_quiet_is_not_down(context: CheckContext) -> Iterator[Finding]:
    tolerance_s = context.view.tolerance_s
    for feed in context.checked_feeds:
        for down in feed.status_events:
            if down.event.type != "feed:down":
                continue
            # Only a fault that can have affected the failed attempt justifies the `feed:down`.
            attempt = feed.find_attempt_for(down)
            since = down.t - get_recovery_timeout_s(down.boot.get_settings_at(down.t).mesh.feed)
            if (delay_s := down.t - feed.follower.get_earliest_publish_time(down)) > 0:
                since -= delay_s
            elif attempt:
                since = max(since, attempt.t)
            if not intervals.has_overlap(
                feed.fault_intervals, since - STARTUP_WINDOW_S - tolerance_s, down.t + tolerance_s
            ):
                message = f"it emitted feed:down with no fault on {feed.peer.node} or on the link"
                yield CheckFailure(down.boot, down.t, message, (attempt, down))
