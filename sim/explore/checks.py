"""The feed's guarantees, checked against the peer's log and the follower's inputs and effects.

This module uses the core's input and effect types, and none of its logic. It never reads the follower's state
or a position.
"""

from msgspec import Struct
from msgspec.structs import replace

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.feed import effects, inputs
from feedmesh.actors.feed.frames import GapReason, OtherFrame
from feedmesh.actors.feed.state import LinkState, Timer
from feedmesh.sim.explore.peer import PEER_NAME, Entry, Peer, PeerKind

# A cursor counts as rejected after this many refusals in one attempt.
REJECTION_THRESHOLD = 2


class GuaranteeError(Exception):
    """The follower violated `guarantee`."""

    def __init__(self, guarantee: str, message: str) -> None:
        super().__init__(message)
        self.guarantee = guarantee


class DeliveryRecord(Struct, frozen=True, cache_hash=True, gc=False):
    """What the outputs account for, by index in the peer's log. A crash rolls it back to the durable commit."""

    next_index: int = 0  # follows the last delivered event
    covered_indexes: frozenset[int] = frozenset()  # the losses that a gap has reported since that event
    exempt_indexes: frozenset[int] | None = None  # the losses before first contact; `None` until then
    cause_index: int = 0  # earlier entries cannot justify another gap
    anchor_index: int = -1  # the newest entry of an AgentX peer whose id the follower could have stored
    is_anchor_stale: bool = False  # the peer restarted during that catch-up, so the id may be of the old boot


class Monitor(Struct, frozen=True, cache_hash=True, gc=False):
    """What the checks remember about the past."""

    record: DeliveryRecord = DeliveryRecord()
    has_attempted: bool = False
    has_been_up: bool = False
    is_contact_late: bool = False  # a `feed:down` or a crash preceded first contact
    is_contact_uncertain: bool = False  # a crash may have interrupted first contact, and no gap reported it
    is_up: bool = False
    is_down_open: bool = False
    is_peer_old: bool = False
    has_failure: bool = False  # an input since the feed was last up justifies a `feed:down`
    is_uptime_missing: bool = False
    rejection_count: int = 0  # in this attempt
    stream_anchor_index: int | None = None  # the newest entry when the stream opened, if the peer is AgentX


def observe_input(monitor: Monitor, peer: Peer, follower_input: inputs.FollowerInput) -> Monitor:
    match follower_input:
        case inputs.FollowerStarted(None, is_contact_uncertain=True):
            return replace(monitor, is_contact_uncertain=True)
        case inputs.StreamOpened():
            record = monitor.record
            if record.exempt_indexes is None:
                record = replace(record, cause_index=0 if monitor.is_contact_late else peer.retained_index)
            anchor_index = len(peer.log) - 1 if peer.kind is PeerKind.AGENTX else None
            return replace(monitor, record=record, stream_anchor_index=anchor_index)
        case inputs.FramesReceived([OtherFrame("status")]):
            return replace(monitor, is_peer_old=True)
        case inputs.ResponseReceived(None):
            return replace(monitor, is_uptime_missing=True)
        case inputs.StreamRefused(400):
            return replace(monitor, has_failure=True, rejection_count=monitor.rejection_count + 1)
        case inputs.ProtocolViolated():
            return replace(monitor, has_failure=True)
        case (
            inputs.StreamRefused()
            | inputs.StreamClosed()
            | inputs.NameRefused()
            | inputs.ResponseReceived(inputs.RecentPage(is_resumable=True))
            | inputs.TimeoutExpired(Timer.RESPONSE | Timer.CATCH_UP)
        ) if not monitor.is_up:
            return replace(monitor, has_failure=True)
    return monitor


def observe_crash(monitor: Monitor, durable_record: DeliveryRecord | None) -> Monitor:
    """The outputs that followed the durable commit may be repeated. First contact may not."""
    record = durable_record or DeliveryRecord()
    if monitor.has_been_up and record.exempt_indexes is None:
        record = replace(record, exempt_indexes=monitor.record.exempt_indexes)
    return Monitor(
        record,
        has_attempted=monitor.has_attempted,
        has_been_up=monitor.has_been_up,
        is_contact_late=record.exempt_indexes is None and (monitor.has_attempted or bool(durable_record)),
        is_uptime_missing=monitor.is_uptime_missing,
    )


def check_effect(monitor: Monitor, peer: Peer, effect: effects.Effect) -> Monitor:
    """Return `monitor` after `effect`. Raises `GuaranteeError` if the effect violates a guarantee."""
    match effect:
        case effects.DeliverEvents() | effects.EmitGap() if monitor.is_down_open:
            raise GuaranteeError("recovers", "the feed resumed with no feed:up after its feed:down")
        case effects.DeliverEvents(events):
            return _check_events(_record_first_contact(monitor, peer), peer, events)
        case effects.EmitGap(reason):
            return _check_gap(monitor, peer, reason)
        case effects.EmitStatus(is_up):
            return _check_status(monitor, is_up=is_up)
        case effects.CommitPosition(position) if position is not None:
            monitor = _record_first_contact(monitor, peer)
            if monitor.is_up and monitor.stream_anchor_index is not None:
                index = monitor.stream_anchor_index
                record = replace(
                    monitor.record, anchor_index=index, is_anchor_stale=index + 1 < peer.boot_index
                )
                return replace(monitor, record=record)
        case effects.ReportLinkState(LinkState.UP):
            monitor = _record_first_contact(monitor, peer)
            return replace(monitor, is_up=True, has_been_up=True, is_peer_old=False, has_failure=False)
        case effects.OpenStream():
            return replace(monitor, has_attempted=True)
        case effects.CloseStream():
            return replace(monitor, is_up=False, stream_anchor_index=None)
        case effects.StartTimer(Timer.RETRY) if monitor.is_peer_old:
            raise GuaranteeError("old-peer-quiet", "an old peer is retried with the `retry` timer")
        case effects.StartTimer(Timer.RETRY) if monitor.has_failure and not monitor.is_down_open:
            raise GuaranteeError("down-is-said", "an attempt failed, and no feed:down is open")
        case effects.StartTimer(Timer.OLD_PEER_RETRY) if not monitor.is_peer_old:
            raise GuaranteeError(
                "recovers", "`old_peer_retry` was started, but the peer sent no legacy stream"
            )
        case effects.StartTimer(Timer.RETRY | Timer.OLD_PEER_RETRY):
            return replace(monitor, rejection_count=0)
    return monitor


def check_wait(monitor: Monitor, operation: effects.Effect, timeout: Timer | None) -> None:
    """Check an `operation` that waits for the peer. A driver limits each request, but not a whole catch-up."""
    if timeout is None and not (isinstance(operation, effects.SendRequest) and monitor.is_down_open):
        message = f"{type(operation).__name__} has no timeout, so a silent peer would never be reported"
        raise GuaranteeError("down-is-said", message)


def check_caught_up(monitor: Monitor, peer: Peer) -> None:
    """Check a state in which the follower waits on a stream that has nothing more to send."""
    _check_skipped_events(monitor.record, peer, len(peer.log), "the stream has no more frames")
    if monitor.is_down_open:
        raise GuaranteeError("recovers", "the follower has caught up, but its feed:down is still open")


def _record_first_contact(monitor: Monitor, peer: Peer) -> Monitor:
    """Earlier losses need no gap. A late first contact must report those of the boots that the peer stores."""
    if monitor.record.exempt_indexes is not None:
        return monitor
    end = peer.stored_index if monitor.is_contact_late else len(peer.log)
    exempt_indexes = frozenset(index for index in range(end) if not peer.is_retained(index))
    return replace(
        monitor, record=replace(monitor.record, exempt_indexes=exempt_indexes), is_contact_late=False
    )


def _check_events(monitor: Monitor, peer: Peer, events: tuple[Envelope, ...]) -> Monitor:
    indexes = [_find_event_index(peer, event) for event in events]
    if indexes != sorted(indexes):
        raise GuaranteeError("in-order", f"{', '.join(event.id for event in events)} arrived in that order")
    record = monitor.record
    for event, index in zip(events, indexes, strict=True):
        if index + 1 == record.next_index:
            raise GuaranteeError("once", f"{event.id} arrived twice")
        if index < record.next_index:
            # Only a lost event can have been skipped, so a retained one has arrived before.
            guarantee, adverb = ("once", "again ") if peer.is_retained(index) else ("in-order", "")
            raise GuaranteeError(guarantee, f"{event.id} arrived {adverb}after e{record.next_index - 1}")
        _check_skipped_events(record, peer, index, f"{event.id} arrived")
        cause_index = max(record.cause_index, index + 1)
        record = replace(record, next_index=index + 1, covered_indexes=frozenset(), cause_index=cause_index)
    return replace(monitor, record=record)


def _find_event_index(peer: Peer, event: Envelope) -> int:
    if event.node != PEER_NAME:
        raise GuaranteeError("no-relay", f"{event.id} arrived, which the node {event.node} published")
    for index, entry in enumerate(peer.log):
        if entry is Entry.MATCHING and peer.get_event(index) == event:
            return index
    raise GuaranteeError("same-content", f"{event.id} arrived, but the peer published no such event")


def _check_skipped_events(record: DeliveryRecord, peer: Peer, end_index: int, context: str) -> None:
    for index in range(record.next_index, end_index):
        is_accounted_for = index in record.covered_indexes or index in (record.exempt_indexes or ())
        if peer.log[index] in (Entry.MATCHING, Entry.MALFORMED) and not is_accounted_for:
            if _is_lost(peer, index):
                raise GuaranteeError(
                    "no-silent-loss", f"{context}, and no feed:gap replaced the lost e{index}"
                )
            raise GuaranteeError("full-catch-up", f"{context}, and the retained e{index} was skipped")


def _check_gap(monitor: Monitor, peer: Peer, reason: GapReason) -> Monitor:
    """A gap reports every loss so far, and consumes one cause."""
    record = monitor.record
    causes = (
        index
        for index in range(record.cause_index, len(peer.log))
        if peer.log[index] in (Entry.MATCHING, Entry.MALFORMED, Entry.RELAYED, Entry.RESTART)
        and _is_lost(peer, index)
    )
    if reason is GapReason.REJECTED and monitor.rejection_count >= REJECTION_THRESHOLD:
        record = replace(record, next_index=0, cause_index=0)  # The follower reads from the start again.
        monitor = replace(monitor, rejection_count=0)
    elif reason is GapReason.UNKNOWN and monitor.is_contact_uncertain:
        monitor = replace(monitor, is_contact_uncertain=False)
    elif reason is not GapReason.MALFORMED and _is_loss_possible(monitor, peer):
        pass
    elif (index := next(causes, None)) is not None:
        record = replace(record, cause_index=index + 1)
    else:
        message = f"feed:gap ({reason}) has no cause: no lost event or restart is unreported"
        raise GuaranteeError("no-false-gap", message)
    # An AgentX stream lacks what the peer stored before its downgrade, even if it has been upgraded meanwhile.
    first_index = peer.downgrade[0] if peer.downgrade and monitor.stream_anchor_index is not None else 0
    lost_indexes = frozenset(
        index
        for index in range(record.next_index, len(peer.log))
        if index < first_index or _is_lost(peer, index)
    )
    return replace(monitor, record=replace(record, covered_indexes=record.covered_indexes | lost_indexes))


def _is_lost(peer: Peer, index: int) -> bool:
    return peer.log[index] is Entry.MALFORMED or not peer.is_retained(index)


def _is_loss_possible(monitor: Monitor, peer: Peer) -> bool:
    """Return whether the responses of an AgentX peer could not rule out a loss."""
    if monitor.stream_anchor_index is None:
        return False
    if monitor.is_uptime_missing or monitor.record.is_anchor_stale or Entry.MALFORMED in peer.log:
        return True
    known_index = max(monitor.record.anchor_index, monitor.record.next_index - 1)
    return bool(peer.list_retained_indexes()) and (known_index < 0 or not peer.is_retained(known_index))


def _check_status(monitor: Monitor, *, is_up: bool) -> Monitor:
    if is_up != monitor.is_down_open:
        message = "feed:up was emitted with no open feed:down" if is_up else "feed:down was emitted twice"
        raise GuaranteeError("down-up-alternate", message)
    if not is_up and monitor.is_peer_old:
        raise GuaranteeError("old-peer-quiet", "feed:down was emitted for a peer that is known to be old")
    if not is_up and not monitor.has_failure:
        raise GuaranteeError("quiet-is-not-down", "feed:down was emitted, but no attempt failed")
    is_contact_late = monitor.record.exempt_indexes is None
    return replace(monitor, is_down_open=not is_up, is_contact_late=is_contact_late)
