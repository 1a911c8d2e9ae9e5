"""Coverage points: rare states that a campaign should reach. They show what a passing campaign has tested."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

from feedmesh.sim.checks import CheckContext
from feedmesh.sim.checks.loss import find_missing_ranges
from feedmesh.sim.checks.outages import get_down_up_events
from feedmesh.sim.checks.roots import find_chat
from feedmesh.sim.trace.views import Attempt, BusEntry, Call, Feed, TraceView, intervals
from feedmesh.sim.trace.views.storage import CURSOR_SAVE_WINDOW_S


def get_reached_coverage_points(context: CheckContext) -> list[str]:
    feed_points = [
        name for name, predicate in _FEED_PREDICATES.items() if any(map(predicate, context.checked_feeds))
    ]
    return feed_points + [name for name, predicate in _TRACE_PREDICATES.items() if predicate(context.view)]


def _classify_gaps(feed: Feed) -> Iterator[str]:
    connected = [attempt for attempt in feed.attempts if attempt.stream_kind == "feed"] if feed.gaps else []
    restarts = [new for old, new in pairwise(connected) if old.stream.server is not new.stream.server]
    for gap in feed.gaps:
        attempt = feed.find_attempt_for(gap)
        if attempt in restarts:
            yield "restart"
        elif attempt and any(
            published.boot is attempt.stream.server and published.t < gap.t for published in feed.lost_entries
        ):
            yield "eviction"
        else:
            yield "unknown"


def _iter_caught_up_events(feed: Feed) -> Iterator[tuple[Attempt, BusEntry]]:
    """Yield each event that was published before the attempt that delivered it, except on the first attempt."""
    for entry in feed.arrivals if len(feed.attempts) > 1 else ():
        attempt = feed.find_attempt_for(entry)
        if (
            attempt
            and attempt is not feed.attempts[0]
            and feed.peer.own_entries[entry.position].t < attempt.t
        ):
            yield attempt, entry


def _has_exact_ring_fit(feed: Feed) -> bool:
    """Return whether a catch-up started at the oldest retained event of a ring with evictions, without a gap."""
    for attempt, entry in _iter_caught_up_events(feed) if not feed.gaps else ():
        published = feed.peer.own_entries[entry.position]
        if (
            published.boot.first_index
            < published.index
            == feed.peer.get_retained_from_index(published.boot, attempt.t)
        ):
            return True
    return False


def _has_disconnect_during_catch_up(feed: Feed) -> bool:
    for attempt in feed.attempts[1:]:
        call = attempt.catch_up_call
        if attempt.stream_kind == "feed" and call.closed and call.closed.reason:
            replay_size = sum(
                len(chunk.data) for chunk in call.written_chunks if chunk.t == call.written_chunks[0].t
            )
            if (
                call is not attempt.stream
                or sum(len(chunk.data) for chunk in call.delivered_chunks) < replay_size
            ):
                return True
    return False


def _has_upgrade_while_down(feed: Feed) -> bool:
    upgrades = [new.booted.t for old, new in pairwise(feed.peer.boots) if old.version != new.version]
    return any(
        down.event.type == "feed:down" and down.t < t < (up.t if up else boot.end)
        for t in upgrades
        for boot in feed.boots
        for down, up in pairwise([*get_down_up_events(feed, boot), None])
        if down
    )


def _make_resume_predicate(*, crash: bool) -> Callable[[Feed], bool]:
    def has_resumed(feed: Feed) -> bool:
        successors = [new for old, new in pairwise(feed.boots) if old.stopped and old.stopped.crash == crash]
        return bool(successors) and any(entry.boot in successors for _, entry in _iter_caught_up_events(feed))

    return has_resumed


def _has_idle_timeout(feed: Feed) -> bool:
    return any(
        attempt.end - attempt.stream.delivered_chunks[-1].t
        >= attempt.boot.booted.settings.mesh.feed.idle_timeout_s
        for attempt in feed.attempts
        if attempt.stream_kind == "feed" and attempt.stream.delivered_chunks and attempt.stream.closed
    )


def _has_stop_with_slow_disk(feed: Feed, *, crash: bool) -> bool:
    """Return whether the follower exited with a slow disk, so soon after an arrival that it was unsaved."""
    return any(
        fault.latency_s
        and fault.start <= entry.t <= stopped.t < min(fault.end, entry.t + CURSOR_SAVE_WINDOW_S)
        for fault in feed.follower.storage.disk_faults
        for entry in feed.arrivals
        if (stopped := entry.boot.stopped) and stopped.crash == crash
    )


_FEED_PREDICATES: dict[str, Callable[[Feed], bool]] = {
    "gap by eviction": lambda feed: "eviction" in _classify_gaps(feed),
    "gap by restart": lambda feed: "restart" in _classify_gaps(feed),
    "gap with no event lost": lambda feed: "unknown" in _classify_gaps(feed),
    "ring just large enough": _has_exact_ring_fit,
    "ring one event too small": lambda feed: any(
        len(missing_range.lost) == 1 and missing_range.before for missing_range in find_missing_ranges(feed)
    ),
    "break during catch-up": _has_disconnect_during_catch_up,
    "catch-up in two steps": lambda feed: any(attempt.reads for attempt, _ in _iter_caught_up_events(feed)),
    "resume after stop": _make_resume_predicate(crash=False),
    "resume after crash": _make_resume_predicate(crash=True),
    "repeat after crash": lambda feed: len(feed.arrivals) > len({entry.position for entry in feed.arrivals}),
    "stream went idle": _has_idle_timeout,
    "token refused": lambda feed: any(attempt.stream.status == 401 for attempt in feed.attempts),
    "proxy in the peer's place": lambda feed: any(
        attempt.stream.response_sent and attempt.stream.response_sent.by_proxy for attempt in feed.attempts
    ),
    "followed again after a reload": lambda feed: any(
        len(feed.get_followed_intervals(boot)) > 1 for boot in feed.boots
    ),
    "peer renamed": lambda feed: len({entry.event.node for entry in feed.arrivals}) > 1,
    "old peer": lambda feed: bool(feed.old_peer_intervals),
    "old peer upgraded": lambda feed: any(
        intervals.has_overlap(feed.old_peer_intervals, attempt.t, attempt.t) and attempt.stream_kind == "feed"
        for attempt in (feed.attempts if feed.old_peer_intervals else ())
    ),
    "upgrade while down": _has_upgrade_while_down,
    "catch-up after a pause": lambda feed: any(
        paused < feed.peer.own_entries[entry.position].t < resumed <= entry.t
        for paused, resumed in feed.follower.storage.pauses
        for entry in feed.arrivals
    ),
    "paused peer reported down": lambda feed: any(
        entry.event.type == "feed:down" and intervals.has_overlap(feed.peer.storage.pauses, entry.t, entry.t)
        for entry in feed.status_events
    ),
    "stop with a slow disk": lambda feed: _has_stop_with_slow_disk(feed, crash=False),
    "crash with a slow disk": lambda feed: _has_stop_with_slow_disk(feed, crash=True),
    "crash at first contact": lambda feed: any(
        contact.boot.unsaved_from <= contact.t and contact.boot.rolled_back_to == -math.inf
        for contact in (feed.contacts if feed.follower.storage.rollbacks else ())
    ),
    "repeat after a restore": lambda feed: any(
        math.isfinite(entry.boot.rolled_back_to) and feed.received[entry.position] is not entry
        for entry in (feed.arrivals if feed.follower.storage.rollbacks else ())
    ),
}


def _iter_calls(view: TraceView, path: str) -> Iterator[Call]:
    return (call for call in view.calls.values() if call.opened.path.startswith(path))


def _has_workflow_run_across_restart(view: TraceView) -> bool:
    boots = {
        (published.event.ref, published.boot)
        for published in view.published.values()
        if published.event.kind == "run"
    }
    return len(boots) > len({ref for ref, _ in boots})


_TRACE_PREDICATES: dict[str, Callable[[TraceView], bool]] = {
    "task forwarded": lambda view: any(
        call.succeeded and call.opened.source != call.opened.target for call in _iter_calls(view, "/task")
    ),
    "forward into a fault": lambda view: any(
        call.opened.source != call.opened.target and call.closed and call.closed.reason
        for call in _iter_calls(view, "/task")
    ),
    "run across a restart": _has_workflow_run_across_restart,
    "agent woken": lambda view: any(
        (chat := find_chat(published)) and chat.channel == "wake" for published in view.published.values()
    ),
    "pull with a gap": lambda view: any(
        call.parse_response_body().get("gap") for call in _iter_calls(view, "/agents/")
    ),
    "audit write before a crash": lambda view: any(
        call.succeeded and call.server and call.server.stopped and call.server.stopped.crash
        for call in _iter_calls(view, "/api/events/batch")
    ),
    "crash during an audit write": lambda view: any(
        call.server and not call.response_sent for call in _iter_calls(view, "/api/events/batch")
    ),
    "write refused by a failing disk": lambda view: any(
        call.status == 503 and machine.storage.is_failing(call.opened.t, call.opened.t)
        for machine in view.machines.values()
        if machine.storage.disk_faults
        for call in view.calls.values()
        if call.opened.target == machine.node
    ),
    "stranger refused": lambda view: any(
        call.status == 401 and not call.caller for call in view.calls.values()
    ),
}

COVERAGE_POINTS = (*_FEED_PREDICATES, *_TRACE_PREDICATES)
