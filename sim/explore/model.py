"""The model of one link: a follower with its driver and its disk, a peer, and the steps between states."""

from collections.abc import Iterator, Sequence
from functools import cache
from operator import sub
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple, replace

from feedmesh.actors import feed
from feedmesh.actors.feed import Timer
from feedmesh.sim.explore import checks
from feedmesh.sim.explore import peer as peers
from feedmesh.sim.explore.follower import INITIAL_STATE_ID, FollowerError, TransitionTable
from feedmesh.sim.explore.peer import Entry, Peer, PeerKind, Stream

_RETRY_TIMERS = (Timer.RETRY, Timer.OLD_PEER_RETRY)
_SIDE_TIMERS = (Timer.STABLE, Timer.OVERLAP)


class Bounds(Struct, frozen=True, cache_hash=True, gc=False):
    """How often each kind of change can happen on one path."""

    event_count: int = 0
    filtered_event_count: int = 0
    eviction_count: int = 0
    fault_count: int = 0


# The default search takes well under a minute. One set with all of these maximums has millions of states.
DEFAULT_BOUNDS = (
    Bounds(event_count=2, eviction_count=1, fault_count=1),
    Bounds(event_count=1, filtered_event_count=1, eviction_count=1, fault_count=1),
    Bounds(event_count=1, fault_count=2),
)


_VERSION_CHANGES: dict[PeerKind, list[tuple[PeerKind, ...]]] = {
    PeerKind.OLD: [(PeerKind.AGENTX, PeerKind.FEEDMESH)],
    PeerKind.HISTORY: [(), (PeerKind.AGENTX, PeerKind.HISTORY)],
}

_ENTRY_COSTS = {
    Entry.MATCHING: Bounds(event_count=1),
    Entry.SKIPPED: Bounds(filtered_event_count=1),
    Entry.FOREIGN: Bounds(filtered_event_count=1),
    Entry.MALFORMED: Bounds(event_count=1, fault_count=1),
    Entry.RELAYED: Bounds(event_count=1, fault_count=1),
}


class Commit(Struct, frozen=True, cache_hash=True, gc=False):
    position: feed.FeedPosition | None
    record: checks.DeliveryRecord  # the outputs that precede the position


class Driver(Struct, frozen=True, cache_hash=True, gc=False):
    """The state that the follower's effects control. The default value is a new process."""

    operation: feed.Effect | None = None  # `None` until `FollowerStarted`
    timeout: Timer | None = None
    side_timers: frozenset[Timer] = frozenset()
    unread_batches: tuple[tuple[feed.FeedFrame, ...], ...] = ()
    started: feed.FollowerStarted = feed.FollowerStarted()  # what the process found at boot, but the position


class World(Struct, frozen=True, gc=False):
    """One state of the model."""

    peer: Peer
    remaining: Bounds
    follower_id: int = INITIAL_STATE_ID
    driver: Driver = Driver()
    stream: Stream | None = None
    last_commit: Commit | None = None
    durable_commit: Commit | None = None
    monitor: checks.Monitor = checks.Monitor()


class Step(NamedTuple):
    """A change of the environment that results in `world`, and then an input for the follower, if any."""

    world: World
    follower_input: feed.FollowerInput | None = None
    description: str = ""


class LinkModel:
    """Lists the steps that are possible in a state, and applies them."""

    def __init__(
        self,
        follower: TransitionTable,
        bounds: Sequence[Bounds],
        peer_kinds: Sequence[PeerKind] = tuple(PeerKind),
    ) -> None:
        self.follower = follower
        self.initial_worlds = [
            World(Peer(kind, next_kinds), remaining)
            for remaining in bounds
            for kind in peer_kinds
            for next_kinds in _VERSION_CHANGES.get(kind, [()])
        ]
        # Many states share a peer. The caches end with the model, because tests patch the core.
        self._list_pending_frames = cache(peers.list_pending_frames)
        self._list_peer_changes = cache(_list_peer_changes)
        self._get_recent_page = cache(peers.get_recent_page)
        self._open_stream = cache(peers.open_stream)

    def iter_steps(self, world: World) -> Iterator[Step]:
        """The first step is the one that a run with no further fault or event takes."""
        yield from self._iter_results(world)
        driver = world.driver
        for timer in sorted(driver.side_timers):
            expired = replace(world, driver=replace(driver, side_timers=driver.side_timers - {timer}))
            yield Step(expired, feed.TimeoutExpired(timer))
        # The follower's other operations do not involve the peer, so its changes can be postponed past them.
        if _is_waiting_for_peer(driver) or self.is_caught_up(world):
            for description, peer, remaining in self._list_peer_changes(world.peer, world.remaining):
                # With no cursor from before a downgrade, a follower gets the older events after AgentX's.
                if world.monitor.has_been_up or not peer.downgrade:
                    yield Step(replace(world, peer=peer, remaining=remaining), None, description)
        if fault_count := world.remaining.fault_count:
            if world.last_commit != world.durable_commit:
                yield Step(_flush_commit(world), None, "the last commit becomes durable")
            remaining = replace(world.remaining, fault_count=fault_count - 1)
            yield from _iter_follower_faults(replace(world, remaining=remaining))
        if world.monitor.rejection_count == 1 and _is_resuming(driver.operation):
            # Both refusals of a rejected cursor count as one fault.
            yield Step(world, feed.StreamRefused(400, "HTTP 400"), "the cursor is rejected again")

    def apply_step(self, step: Step) -> World:
        """Return the next state. Raises `GuaranteeError` or `FollowerError`."""
        world = step.world
        if step.follower_input is not None:
            world = self._apply_input(world, step.follower_input)
        if (
            not world.remaining.fault_count
            and (world.last_commit or world.durable_commit)
            and world.driver.operation
        ):
            # No crash or stop can read them any more, so states that differ only in them are equivalent.
            world = replace(world, last_commit=None, durable_commit=None)
        if world.peer.kind is not PeerKind.OLD and self.is_caught_up(world):
            checks.check_caught_up(world.monitor, world.peer)
        return world

    def is_caught_up(self, world: World) -> bool:
        """Return whether the follower is waiting for something that the peer does not have yet."""
        driver, stream, peer = world.driver, world.stream, world.peer
        if peer.kind is PeerKind.OLD:
            return driver.timeout is Timer.OLD_PEER_RETRY
        return (
            isinstance(driver.operation, feed.ReadFrames)
            and not driver.unread_batches
            and stream is not None
            and stream.boot_index == peer.boot_index
            and not self._list_pending_frames(peer, stream)
        )

    def _iter_results(self, world: World) -> Iterator[Step]:
        """Yield the results of the outstanding operation that need no fault."""
        driver, peer = world.driver, world.peer
        match driver.operation:
            case feed.ReadFrames() if driver.unread_batches:
                popped = replace(world, driver=replace(driver, unread_batches=driver.unread_batches[:-1]))
                yield Step(popped, feed.FramesReceived(driver.unread_batches[-1]))
            case feed.ReadFrames() if stream := world.stream:
                pending = self._list_pending_frames(peer, stream)
                for count in range(len(pending), 0, -1):
                    frames = tuple(frame for frame, _ in pending[:count])
                    yield Step(replace(world, stream=pending[count - 1][1]), feed.FramesReceived(frames))
                if stream.boot_index != peer.boot_index:
                    yield Step(replace(world, stream=None), feed.StreamClosed())
                elif not pending or not stream.is_opening_sent:  # a heartbeat, or a proxy's comment
                    yield Step(world, feed.FramesReceived((feed.HeartbeatFrame(),)))
            case feed.OpenStream() as request:
                response, stream = self._open_stream(peer, request)
                yield Step(replace(world, stream=stream), response)
            case feed.SendRequest(feed.RequestKind.UPTIME):
                yield Step(world, feed.ResponseReceived(peers.get_uptime(peer)))
            case feed.SendRequest() as request:
                yield Step(world, feed.ResponseReceived(self._get_recent_page(peer, request)))
            case feed.ClaimName():
                yield Step(world, feed.NameGranted())
            case feed.CommitPosition():
                yield Step(_flush_commit(world), feed.PositionCommitted())
            case feed.StartTimer(timer):
                yield Step(replace(world, driver=replace(driver, timeout=None)), feed.TimeoutExpired(timer))
            case None:
                position = world.last_commit.position if world.last_commit else None
                yield Step(
                    world, replace(driver.started, position=position, is_peer_old=world.monitor.is_peer_old)
                )

    def _apply_input(self, world: World, follower_input: feed.FollowerInput) -> World:
        follower_id, effects = self.follower.get_transition(world.follower_id, follower_input)
        peer, stream, last_commit = world.peer, world.stream, world.last_commit
        monitor = checks.observe_input(world.monitor, peer, follower_input)
        for effect in effects:
            monitor = checks.check_effect(monitor, peer, effect)
            if isinstance(effect, feed.CommitPosition):
                last_commit = Commit(effect.position, monitor.record)
            elif isinstance(effect, feed.CloseStream):
                stream = None
        driver = _update_driver(world.driver, follower_input, effects)
        if isinstance(driver.operation, feed.ReadFrames) and not (stream or driver.unread_batches):
            raise FollowerError("`apply_input` returned ReadFrames, but no stream is open")
        if driver.operation and _is_waiting_for_peer(driver):
            checks.check_wait(monitor, driver.operation, driver.timeout)
        return replace(
            world,
            follower_id=follower_id,
            driver=driver,
            stream=stream,
            last_commit=last_commit,
            monitor=monitor,
        )


def _list_peer_changes(peer: Peer, remaining: Bounds) -> list[tuple[str, Peer, Bounds]]:
    """Return a description of each change that is within `remaining`, with the peer and the bounds after it."""
    changes = [
        (description, restarted, Bounds(fault_count=1)) for description, restarted in peer.iter_restarts()
    ]
    if (index := peer.find_evictable_index()) is not None:
        description = f"the peer evicts {peer.get_event(index).id}"
        changes.append((description, replace(peer, retained_index=index + 1), Bounds(eviction_count=1)))
    for entry, cost in _ENTRY_COSTS.items():
        if peer.kind is PeerKind.AGENTX or (peer.kind is not PeerKind.OLD and entry is not Entry.FOREIGN):
            changed = peer.append_entry(entry)
            description = f"the peer dispatches the {entry} event {changed.get_event(len(peer.log)).id}"
            changes.append((description, changed, cost))
    return [
        (description, changed, Bounds(*counts))
        for description, changed, cost in changes
        if min(counts := list(map(sub, astuple(remaining), astuple(cost), strict=True))) >= 0
    ]


def _iter_follower_faults(world: World) -> Iterator[Step]:
    """Yield the faults of the follower's process and of its connection."""
    driver, durable = world.driver, world.durable_commit
    if driver.operation is None:
        return
    is_uncertain = durable is not None and durable.position is None
    crashed = _restart_follower(world, feed.FollowerStarted(is_contact_uncertain=is_uncertain))
    yield Step(crashed, None, "the follower crashes")
    if is_uncertain and world.last_commit == durable and not driver.started.is_contact_uncertain:
        yield Step(
            _restart_follower(world, feed.FollowerStarted(first_cursor=feed.BOOT)),
            None,
            "the follower restarts",
        )
    if isinstance(driver.operation, feed.CommitPosition) and driver.operation.position:
        yield Step(world, feed.PositionCommitted(), "the commit fails")
    yield Step(_flush_commit(world), feed.FollowerStopped(), "the feed is turned off")
    if isinstance(driver.operation, feed.ClaimName):
        yield Step(world, feed.NameRefused("the name is in use"))
    if not _is_waiting_for_peer(driver):
        return
    closed = replace(world, stream=None)
    yield Step(closed, feed.StreamClosed("connection reset"), "the connection is cut")
    if driver.timeout:
        closed = replace(closed, driver=replace(driver, timeout=None))
        yield Step(closed, feed.TimeoutExpired(driver.timeout), "the peer is silent")
    match driver.operation:
        case feed.OpenStream():
            yield Step(world, feed.StreamRefused(503, "HTTP 503"))
            if _is_resuming(driver.operation):
                yield Step(world, feed.StreamRefused(400, "HTTP 400"), "the cursor is rejected")
        case feed.SendRequest(feed.RequestKind.UPTIME):
            yield Step(world, feed.ResponseReceived(None), "/health has no uptime")
        case _:
            yield Step(world, feed.ProtocolViolated("invalid data"))


def _restart_follower(world: World, started: feed.FollowerStarted) -> World:
    durable = world.durable_commit
    monitor = checks.observe_crash(world.monitor, durable.record if durable else None)
    return replace(
        world,
        follower_id=INITIAL_STATE_ID,
        driver=Driver(started=started),
        stream=None,
        last_commit=durable,
        monitor=monitor,
    )


def _update_driver(
    driver: Driver, follower_input: feed.FollowerInput, effects: tuple[feed.Effect, ...]
) -> Driver:
    timeout, side_timers, unread_batches = driver.timeout, driver.side_timers, driver.unread_batches
    for effect in effects:
        if isinstance(effect, feed.StartTimer):
            if effect.timer in _SIDE_TIMERS:
                side_timers |= {effect.timer}
            else:
                timeout = effect.timer
        elif isinstance(effect, feed.StopTimeout):
            timeout = None
        elif isinstance(effect, feed.UnreadFrames):
            unread_batches += (effect.frames,)
        elif isinstance(effect, feed.CloseStream):
            side_timers, unread_batches = frozenset(), ()
    if isinstance(follower_input, feed.FollowerStopped):
        return Driver(started=driver.started)
    if isinstance(follower_input, feed.TimeoutExpired) and follower_input.timer in _SIDE_TIMERS:
        if effects:
            raise FollowerError(f"the expiry of the timer `{follower_input.timer}` must have no effects")
        return driver
    if not effects or not _is_operation(effects[-1]):
        raise FollowerError("the last effect must start an operation, or the follower gets no further input")
    return Driver(effects[-1], timeout, side_timers, unread_batches, driver.started)


def _is_operation(effect: feed.Effect) -> bool:
    if isinstance(effect, feed.StartTimer):
        return effect.timer in _RETRY_TIMERS
    if isinstance(effect, feed.CommitPosition):
        return effect.mode is feed.CommitMode.SYNC
    return isinstance(effect, (feed.ReadFrames, feed.OpenStream, feed.SendRequest, feed.ClaimName))


def _is_waiting_for_peer(driver: Driver) -> bool:
    if isinstance(driver.operation, feed.ReadFrames):
        return not driver.unread_batches
    return isinstance(driver.operation, (feed.OpenStream, feed.SendRequest))


def _is_resuming(operation: feed.Effect | None) -> bool:
    return isinstance(operation, feed.OpenStream) and operation.cursor not in (feed.START, feed.BOOT)


def _flush_commit(world: World) -> World:
    return replace(world, durable_commit=world.last_commit)
