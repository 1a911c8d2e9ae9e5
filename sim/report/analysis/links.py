"""A follower's link state over time, from the attempts and status events that the checkers verify."""

import math
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from feedmesh.actors.feed import LinkState
from feedmesh.sim.checks.outages import get_down_up_events
from feedmesh.sim.report.analysis.timestamps import TICKS_PER_S, UniqueTimestamps
from feedmesh.sim.trace.event_data import get_event_data
from feedmesh.sim.trace.views import Attempt, Boot, Feed
from feedmesh.sim.trace.views.machines import VERSIONS_WITHOUT_FEED

_OLD_PEER_REASON = "it found no mesh feed there"
_AGENTX_FOLLOWER = "agentx-0.55"


class LinkChange(NamedTuple):
    t: float
    state: LinkState
    reason: str = ""


def build_link_changes(feeds: Sequence[Feed], timestamps: UniqueTimestamps) -> list[LinkChange]:
    """Merge `feeds`, which has one feed from the same peer for each version that the follower ran."""
    follower = feeds[0].follower
    feeds_by_version = {feed.version: feed for feed in feeds}
    changes: list[LinkChange] = []
    for boot in follower.boots:
        start, end = timestamps.get_boot_interval(boot)
        if boot.version in VERSIONS_WITHOUT_FEED:
            changes.append(LinkChange(start, LinkState.OFF, f"{boot.version} cannot follow peers"))
        else:
            changes.append(LinkChange(start, LinkState.OFF, "its settings turn this feed off"))
            if feed := feeds_by_version.get(boot.version):
                changes += _iter_boot_changes(feed, boot, timestamps)
        if end < math.inf:
            changes.append(LinkChange(end, LinkState.OFF, f"{follower.node} is not running"))
    result: list[LinkChange] = []
    for change in changes:
        if result and result[-1].t == change.t:
            result.pop()
        if not result or result[-1][1:] != change[1:]:
            result.append(change)
    return result


def _iter_boot_changes(feed: Feed, boot: Boot, timestamps: UniqueTimestamps) -> Iterator[LinkChange]:
    observed = sorted(_iter_observations(feed, boot, timestamps), key=itemgetter(0))
    period_times = {period.t: timestamps.get_period_time(period) for period in boot.periods}
    state = LinkState.CONNECTING
    for start, end in feed.get_followed_intervals(boot):
        start_time = period_times[start]
        end_time = period_times.get(end, math.inf)
        # A follower remembers across a reload that its peer is old.
        if state is LinkState.OLD and boot.version != _AGENTX_FOLLOWER:
            yield LinkChange(start_time, state, _OLD_PEER_REASON)
        else:
            yield LinkChange(start_time, state := LinkState.CONNECTING, "it has no open stream yet")
        for change in observed:
            # The stream of a failed attempt is closed too, which does not end the state `down` or `old`.
            is_change = change.state is not LinkState.CONNECTING or state is LinkState.UP
            if is_change and start_time <= change.t < min(end_time, timestamps.get_boot_interval(boot)[1]):
                state = change.state
                yield change
        if start_time < end_time < math.inf:
            yield LinkChange(end_time, LinkState.OFF, "its settings turn this feed off")


def _iter_observations(feed: Feed, boot: Boot, timestamps: UniqueTimestamps) -> Iterator[LinkChange]:
    for attempt in feed.attempts:
        if attempt.boot is not boot or not attempt.stream.response_received:
            continue
        response_time = timestamps.get_record_time(attempt.stream.response_received)
        if _is_peer_taken_for_old(attempt):
            yield LinkChange(response_time, LinkState.OLD, _OLD_PEER_REASON)
        elif (open_time := _get_open_time(feed, attempt)) < attempt.end:
            yield LinkChange(max(response_time, round(open_time * TICKS_PER_S) / TICKS_PER_S), LinkState.UP)
        if closed := attempt.stream.closed:
            yield LinkChange(timestamps.get_record_time(closed), LinkState.CONNECTING, "its stream ended")
    for entry in get_down_up_events(feed, boot):
        # A faulty disk can hold `feed:down` back until the link is up again.
        if entry.event.type == "feed:down" and feed.follower.get_earliest_publish_time(entry) == entry.t:
            reason = get_event_data(entry.event).get("reason", "")
            yield LinkChange(timestamps.get_entry_time(entry), LinkState.DOWN, str(reason))
    # The log adds each new reason of an outage, and the exact time of a change that a faulty disk delays.
    down_prefix = f"peer {feed.peer.node} down: "
    for logged in boot.log:
        if logged.line == f"peer {feed.peer.node} up":
            yield LinkChange(timestamps.get_record_time(logged), LinkState.UP)
        elif logged.line.startswith(down_prefix):
            reason = logged.line.removeprefix(down_prefix)
            yield LinkChange(timestamps.get_record_time(logged), LinkState.DOWN, reason)


def _is_peer_taken_for_old(attempt: Attempt) -> bool:
    response = attempt.stream.response_sent
    if attempt.boot.version == _AGENTX_FOLLOWER and response:  # It takes even a proxy's login page for that.
        return response.status == 200 and attempt.stream_kind != "feed"
    return attempt.stream_kind == "legacy" and attempt.stream.find_first_frame_time() is not None


def _get_open_time(feed: Feed, attempt: Attempt) -> float:
    """Return when the follower accepted the stream of `attempt`, or else infinity."""
    open_time = attempt.caught_up_time
    if open_time == math.inf and attempt.stream_kind == "feed" and attempt.reads:
        # A follower that keeps its stream open after its last request has tolerated the one that failed.
        closed = attempt.reads[-1].closed
        open_time = closed.t + feed.view.tolerance_s if closed else math.inf
    # At first contact, the feed opens once the cursor is saved, which is no later than this.
    return max([open_time, *(end for start, end in feed.first_save_intervals if start == open_time)])
