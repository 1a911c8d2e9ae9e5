"""The link state machine: when a follower emits `feed:down` and `feed:up`, and when it retries.

Entering `DOWN` emits `feed:down`, and entering `UP` emits `feed:up`, but only in alternation, starting with
`feed:down`. That holds on every path, such as down, off, connecting, up.
"""

from enum import StrEnum

from msgspec.structs import replace

from feedmesh.actors.feed import effects
from feedmesh.actors.feed.effects import Transition
from feedmesh.actors.feed.frames import GapReason
from feedmesh.actors.feed.state import Attempt, FollowerState, LinkState, Phase, Timer, update_attempt

# This many doublings exceed any maximum backoff. The limit keeps the number of states finite.
MAX_BACKOFF_COUNT = 64


class LinkEvent(StrEnum):
    STARTED = "started"
    STARTED_OLD = "started, last seen old"
    STOPPED = "stopped"
    OPENED = "feed opened"
    FAILED = "attempt failed"
    LEGACY_STREAM = "legacy stream"
    CLOSED = "open feed closed"


# The next state, and the timer that delays the next attempt.
TRANSITIONS: dict[tuple[LinkState, LinkEvent], tuple[LinkState, Timer | None]] = {
    (LinkState.OFF, LinkEvent.STARTED): (LinkState.CONNECTING, None),
    (LinkState.OFF, LinkEvent.STARTED_OLD): (LinkState.OLD, None),
    (LinkState.CONNECTING, LinkEvent.OPENED): (LinkState.UP, None),
    (LinkState.CONNECTING, LinkEvent.FAILED): (LinkState.DOWN, Timer.RETRY),
    (LinkState.CONNECTING, LinkEvent.LEGACY_STREAM): (LinkState.OLD, Timer.OLD_PEER_RETRY),
    # Only a stable stream resets the backoff, so a peer that closes each stream causes no reconnect storm.
    (LinkState.UP, LinkEvent.CLOSED): (LinkState.CONNECTING, Timer.RETRY),
    (LinkState.UP, LinkEvent.FAILED): (LinkState.DOWN, Timer.RETRY),
    (LinkState.DOWN, LinkEvent.OPENED): (LinkState.UP, None),
    (LinkState.DOWN, LinkEvent.FAILED): (LinkState.DOWN, Timer.RETRY),
    (LinkState.DOWN, LinkEvent.LEGACY_STREAM): (LinkState.OLD, Timer.OLD_PEER_RETRY),
    (LinkState.OLD, LinkEvent.OPENED): (LinkState.UP, None),
    # An old peer has no feed to lose, so its failures are not an outage.
    (LinkState.OLD, LinkEvent.FAILED): (LinkState.OLD, Timer.OLD_PEER_RETRY),
    (LinkState.OLD, LinkEvent.LEGACY_STREAM): (LinkState.OLD, Timer.OLD_PEER_RETRY),
    **{(state, LinkEvent.STOPPED): (LinkState.OFF, None) for state in LinkState},
}


def apply_link_event(state: FollowerState, event: LinkEvent, reason: str = "") -> Transition:
    """Make one transition of the table. One that retries or stops also ends the attempt."""
    link_state, timer = TRANSITIONS[state.link_state, event]
    state = replace(state, link_state=link_state)
    outputs: tuple[effects.Effect, ...] = (effects.ReportLinkState(link_state, reason),)
    if link_state is (LinkState.UP if state.is_down_emitted else LinkState.DOWN):
        state = replace(state, is_down_emitted=link_state is LinkState.DOWN)
        outputs = (effects.EmitStatus(link_state is LinkState.UP, reason), *outputs)

    if link_state is LinkState.OFF:
        return replace(state, attempt=Attempt(), backoff_count=1), (*outputs, effects.CloseStream())
    if timer is None:
        return state, outputs
    outputs = (*outputs, effects.CloseStream(), effects.StartTimer(timer, state.backoff_count))
    backoff_count = min(state.backoff_count + (timer is Timer.RETRY), MAX_BACKOFF_COUNT)
    return replace(state, attempt=Attempt(), backoff_count=backoff_count), outputs


def claim_name(state: FollowerState, node: str, gap: GapReason | None) -> Transition:
    """Take the last step before the feed opens. It does not wait for the peer, so it has no timeout."""
    state = update_attempt(state, phase=Phase.CLAIMING_NAME, gap=gap)
    return state, (effects.StopTimeout(), effects.ClaimName(node))


def fail_attempt(state: FollowerState, reason: str) -> Transition:
    return apply_link_event(state, LinkEvent.FAILED, reason)


def close_stream(state: FollowerState, reason: str) -> Transition:
    """End the attempt because its stream ended. That is a failure only if the feed had not opened."""
    event = LinkEvent.CLOSED if state.link_state is LinkState.UP else LinkEvent.FAILED
    return apply_link_event(state, event, reason)
