"""One process of the real node, whose environment follows a given sequence of choices."""

import random
from collections.abc import AsyncIterator, Mapping, Sequence
from compression import zstd
from contextlib import asynccontextmanager
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple, cast
from urllib.parse import parse_qs, urlsplit
from uuid import UUID

import trio
from msgspec import Struct
from msgspec.structs import replace

from feedmesh.actors import feed
from feedmesh.actors.consumers.consumer import IDLE_COMMIT_INTERVAL_S
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.gaps import GAP_TYPE, UPSTREAM, Gap
from feedmesh.actors.feed_sse import RESUMABLE_HEADER, encode_frame
from feedmesh.actors.history.writer import RETRY_INTERVAL_S
from feedmesh.actors.node import Node, NodeFactories
from feedmesh.actors.runtime import Runtime, Transaction
from feedmesh.actors.settings import Settings
from feedmesh.actors.settings.document import build_document
from feedmesh.actors.settings.validation import build_settings
from feedmesh.actors.store.store import STORE_RETRY_INTERVAL_S
from feedmesh.sim.explore.checks import GuaranteeError
from feedmesh.sim.explore.model import Bounds
from feedmesh.sim.explore.peer import PEER_NAME
from feedmesh.sim.explore.storage import checks
from feedmesh.sim.explore.storage.checks import GAP, OUTPUT_SUFFIX, UPSTREAM_GAP, Observations
from feedmesh.sim.models.node import NullAuditLog
from feedmesh.sim.world.clock import SimulatedClock
from feedmesh.sim.world.disk import Disk
from feedmesh.sim.world.faulty_database import FaultyDatabase, FaultyMarker, MemoryMarker
from feedmesh.transport import TransportError
from feedmesh.transport.background import open_background_nursery

_CONSUMER_NAME = "counter"
_PEER_BOOT = "boot"
# The node is idle after this long: the history has retried, then the consumer has, and has saved its cursor.
_IDLE_S = RETRY_INTERVAL_S + STORE_RETRY_INTERVAL_S + IDLE_COMMIT_INTERVAL_S + 0.5


class Choice(StrEnum):
    CONTINUE = "the commit proceeds"
    PEER_EVENT = "the peer sends an event"
    OWN_EVENT = "the node publishes an event"
    DISK_FULL = "the disk is full"
    IO_ERROR = "the disk returns I/O errors"
    HEAL = "the disk recovers"
    STOP = "the node stops"


class Backup(NamedTuple):
    image: bytes
    dispatched_count: int


class StoredState(Struct, frozen=True):
    """All that outlives a process. Two paths with equal values have the same future."""

    remaining: Bounds
    boot_count: int = 0
    image: bytes = b""  # the compressed database file
    marker: str | None = None
    is_disk_full: bool = False
    backups: tuple[Backup, ...] = ()
    observations: Observations = Observations()
    reader_cursor: feed.Cursor | None = None


class _Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    receive: Any


class NodeProcess(FaultyDatabase):
    """Runs the node from `start`, and is its disk, its peer and its server.

    A crash needs no run of its own: at each point where one can happen, `successors` gets a copy of the disk.
    """

    def __init__(self, start: StoredState, forced_choices: Sequence[Choice]) -> None:
        self._disk = Disk()
        if start.image:
            self._disk.connection.deserialize(zstd.decompress(start.image))
        super().__init__(self._disk)
        self.full = start.is_disk_full
        self.steps: list[str] = []
        self.choices: list[Choice] = []
        self.alternatives: list[
            tuple[Choice, ...]
        ] = []  # the other sequences that start with `forced_choices`
        self.successors: list[tuple[StoredState, tuple[str, ...]]] = []  # each with the steps that lead to it
        self.error: GuaranteeError | None = None
        self._state = replace(start, boot_count=start.boot_count + 1, is_disk_full=False)
        self._forced_choices = forced_choices
        self._marker = MemoryMarker()
        self._marker.text = start.marker
        self._commit_count = 0
        self._durable_count = len(start.observations.dispatched)  # of the dispatched events
        self._peer_waiters = trio.lowlevel.ParkingLot()
        self._is_serving = self._is_finished = False
        self._has_failed = start.is_disk_full  # since the node was last idle on a healthy disk
        self._is_busy = False  # an event has arrived since the node was last idle

    async def run(self, clock: SimulatedClock) -> None:
        """Follow `forced_choices`, and then the first choice at each point. A violation is stored in `error`."""
        self._clock = clock
        node = Node(
            _get_settings(), self._build_runtime(), None, NodeFactories(audit=NullAuditLog, endpoints=())
        )
        node_scope, has_stopped = trio.CancelScope(), trio.Event()

        async def run_node() -> None:
            with node_scope:
                await node.run(_count_events)
            has_stopped.set()

        try:
            async with open_background_nursery() as nursery:
                nursery.start_soon(run_node)
                if await self._run_choices(node):
                    node_scope.cancel()
                    await has_stopped.wait()
                    self._add_successors(self._state, "the node starts")
                self._is_finished = True
        except GuaranteeError as error:
            self.error = self.error or error
        except Exception as error:
            self.error = self.error or GuaranteeError("recovers", f"the node raised {error!r}")

    async def _run_choices(self, node: Node) -> bool:
        """Change the environment whenever the node is idle. Return whether the last choice is a clean stop."""
        while True:
            await trio.sleep(_IDLE_S)
            self._is_busy = False
            if self.error:
                return False
            await self._check_node(node)
            self._add_crash("while idle")
            state, options = self._state, [Choice.HEAL] if self._is_failing else []
            if state.remaining.event_count:
                options += [Choice.PEER_EVENT, Choice.OWN_EVENT] if self._is_serving else [Choice.PEER_EVENT]
            if state.remaining.fault_count:
                self._add_restores()
                options.append(Choice.STOP)
            if not options:
                return False
            choice = self._apply_choice(options)
            if choice is Choice.STOP:
                return True
            if choice is Choice.OWN_EVENT:
                node.bus.publish("vote", "cast", f"e{self._state.observations.own_event_count}")

    def _apply_choice(self, options: Sequence[Choice], context: str = "") -> Choice:
        if self._is_forced:
            choice = self._forced_choices[len(self.choices)]
        else:
            choice = options[0]
            self.alternatives += [(*self.choices, other) for other in options[1:]]
        self.choices.append(choice)
        if choice is not Choice.CONTINUE:
            self.steps.append(f"{choice}{context}")
        state = self._state
        remaining, observations = state.remaining, state.observations
        if choice in (Choice.PEER_EVENT, Choice.OWN_EVENT):
            remaining = replace(remaining, event_count=remaining.event_count - 1)
            field = "peer_event_count" if choice is Choice.PEER_EVENT else "own_event_count"
            observations = replace(observations, **{field: getattr(observations, field) + 1})
            self._is_busy = True
        elif choice in (Choice.DISK_FULL, Choice.IO_ERROR, Choice.STOP):
            remaining = replace(remaining, fault_count=remaining.fault_count - 1)
        if choice in (Choice.DISK_FULL, Choice.IO_ERROR, Choice.HEAL):
            self.set_faults(full=choice is Choice.DISK_FULL, io_error=choice is Choice.IO_ERROR)
            self._has_failed = True
        if choice is Choice.PEER_EVENT:
            self._peer_waiters.unpark_all()
        self._state = replace(state, remaining=remaining, observations=observations)
        return choice

    @property
    def _is_forced(self) -> bool:
        """Whether an earlier run has been at this point, and has found its alternatives and successors."""
        return len(self.choices) < len(self._forced_choices)

    @property
    def _is_failing(self) -> bool:
        return self.full or self.io_error

    # The ends of a process

    def _add_crash(self, context: str) -> None:
        if self._state.remaining.fault_count and not self._is_forced and not self._is_finished:
            state = _spend_fault(self._state)
            state = replace(state, observations=replace(state.observations, has_crashed=True))
            self._add_successors(state, f"the node crashes {context}, and starts")

    def _add_successors(self, state: StoredState, step: str) -> None:
        if self._has_failed:
            state = replace(state, observations=checks.observe_loss(state.observations, self._durable_count))
        state = replace(state, image=self._read_image(), marker=self._marker.text)
        self._append_successor(state, step)
        if self.full:
            self._append_successor(replace(state, is_disk_full=True), f"{step} with its disk still full")

    def _add_restores(self) -> None:
        """Restore each backup, and take one of this point."""
        backups = (*self._state.backups, Backup(self._read_image(), self._durable_count))
        self._state = replace(self._state, backups=backups)
        for number, (image, dispatched_count) in enumerate(() if self._is_forced else backups, 1):
            state = _spend_fault(self._state)
            observations = checks.observe_loss(state.observations, dispatched_count)
            step = f"the node starts on a backup from the idle point {number} of this path"
            self._append_successor(replace(state, image=image, marker=None, observations=observations), step)

    def _append_successor(self, state: StoredState, step: str) -> None:
        state = state if state.remaining.fault_count else replace(state, backups=())
        self.successors.append((state, (*self.steps, step)))

    def _read_image(self) -> bytes:
        return zstd.compress(self._disk.connection.serialize(), 1)

    # The checks

    async def _check_node(self, node: Node) -> None:
        if self.io_error or not self._is_serving:
            if not self._is_failing:
                raise GuaranteeError("recovers", "the node has not started, although its disk is healthy")
            return
        start = node.history.resolve_cursor(feed.BOOT, Filter())
        names, cursor = await _read_history(node, self._state.reader_cursor or start)
        observations = replace(self._state.observations, read=(*self._state.observations.read, *names))
        self._state = replace(self._state, observations=observations, reader_cursor=cursor)
        if not self._is_failing:
            stored, _ = await _read_history(node, start)
            has_gap = (await node.history.read_range(Filter(), "2000-01-01T00:00:00Z", None, None)).gap
            checks.check_history(observations, stored, has_gap=has_gap)
            checks.check_reader(observations, stored)
            consumer_state = self._disk.read_consumer_states().get(_CONSUMER_NAME, {})
            checks.check_consumer(stored, consumer_state.get("handled", []))
            self._durable_count, self._has_failed = len(observations.dispatched), False

    def _record_batch(self, events: Sequence[Envelope]) -> None:
        observations = self._state.observations
        try:
            for name in _list_names(events):
                observations = checks.observe_dispatch(observations, name)
        except GuaranteeError as error:
            self.error = self.error or (None if self._is_finished else error)
        self._state = replace(self._state, observations=observations)
        if not self._has_failed:
            self._durable_count = len(observations.dispatched)

    # The node's `Runtime`

    def _build_runtime(self) -> Runtime:
        """Its clock and ids depend only on the boot's number, so that equal disks are recognized."""
        rng, time_s = random.Random(self._state.boot_count), 1_800_000_000 + 100 * self._state.boot_count
        unused = cast("Any", None)
        return Runtime(
            server=self,
            client=cast("Any", self),
            database=self,
            history_marker=FaultyMarker(self._marker, self),
            now=lambda: time_s,
            monotonic=lambda: time_s,
            random=lambda: 0,
            new_id=lambda: str(UUID(int=rng.getrandbits(128), version=4)),
            log=lambda _: None,
            record_batch=self._record_batch,
            run_command=unused,
            read_settings=unused,
            read_asset=unused,
            sleep=trio.sleep,
        )

    async def commit(self, transactions: Sequence[Transaction]) -> Sequence[str | None]:
        """A commit starts once all other tasks have blocked. An event that arrives meanwhile is read at once."""
        await self._clock.wait_all_tasks_blocked()
        if self._is_failing or self._is_finished:
            self._add_crash("while its commits fail")
            return await super().commit(transactions)
        self._commit_count += 1
        name, remaining = f"commit {self._commit_count}", self._state.remaining
        self._add_crash(f"before {name}")
        options = [Choice.CONTINUE]
        if remaining.event_count and self._is_busy:
            options.append(Choice.PEER_EVENT)
        if remaining.fault_count:  # A node that cannot read its disk does not start.
            options += [Choice.DISK_FULL, Choice.IO_ERROR] if self._is_serving else [Choice.DISK_FULL]
        if self._apply_choice(options, f" at {name}") is Choice.PEER_EVENT:
            await self._clock.wait_all_tasks_blocked()
        error_messages = await super().commit(transactions)
        self._add_crash(f"after {name}")
        return error_messages

    async def serve(self, _routes: object, *, task_status: trio.TaskStatus[str]) -> None:
        self._is_serving = True
        task_status.started("http://a")
        await trio.sleep_forever()

    @asynccontextmanager
    async def request(self, _method: str, url: str, *_: object) -> AsyncIterator[_Response]:
        """Serve the peer's stream. The peer never restarts, and evicts nothing."""
        if not (requested := parse_qs(urlsplit(url).query).get("cursor")):
            raise TransportError("the peer serves only its stream")
        boots = [feed.StoredBoot(_PEER_BOOT, 0, self._state.observations.peer_event_count)]
        cursor = feed.resolve_cursor(requested[0], boots)
        chunks = [encode_frame(feed.OpeningFrame(PEER_NAME, str(cursor)))]

        async def receive() -> bytes:
            nonlocal cursor
            await trio.lowlevel.checkpoint()
            while not chunks and cursor.position == self._state.observations.peer_event_count:
                await self._peer_waiters.park()
            if chunks:
                return chunks.pop()
            cursor = feed.Cursor(_PEER_BOOT, cursor.position + 1)
            name = f"p{cursor.position}"
            event = Envelope(name, name, PEER_NAME, "vote", "cast", "2027-01-01T00:00:00.000Z", name)
            return encode_frame(feed.EventsFrame((event,), str(cursor)))

        yield _Response(200, {feed.FEED_HEADER: "1", RESUMABLE_HEADER: "1"}, receive)


async def _count_events(node: Node) -> None:
    """The node's app: a consumer that lists each event in its state, and publishes an event for it."""
    async with node.open_consumer(_CONSUMER_NAME, kind="vote") as consumer:
        async for event in consumer:
            if isinstance(event, Gap):
                name = UPSTREAM_GAP if event.reason == UPSTREAM else GAP
            else:
                name = event.summary
                consumer.publish("result", "counted", name + OUTPUT_SUFFIX)
            consumer.state.setdefault("handled", []).append(name)


async def _read_history(node: Node, cursor: feed.Cursor) -> tuple[list[str], feed.Cursor]:
    reader, names = node.history.open_reader(Filter(), cursor), []
    while not reader.is_at_end:
        page = await reader.read_page()
        names += [GAP] * len(page.gaps) + _list_names(page.batch.envelopes)
    return names, reader.cursor


def _list_names(events: Sequence[Envelope]) -> list[str]:
    """Omit the node's other events about its peer, such as `feed:down`."""
    return [
        UPSTREAM_GAP if it.type == GAP_TYPE else it.summary
        for it in events
        if it.kind != "mesh" or it.type == GAP_TYPE
    ]


def _spend_fault(state: StoredState) -> StoredState:
    return replace(state, remaining=replace(state.remaining, fault_count=state.remaining.fault_count - 1))


@cache
def _get_settings() -> Settings:
    peers = [{"name": PEER_NAME, "url": f"http://{PEER_NAME}"}]
    config = {"node": {"name": "a"}, "mesh": {"peers": peers}, "events": {"history": True}}
    return build_settings(build_document(config, "the explorer's node"))
