"""One simulated machine, and the boots of the node that runs on it."""

import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from inspect import isawaitable
from typing import Protocol
from uuid import UUID

import trio

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.node import App, Node, NodeFactories
from feedmesh.actors.runtime import Command, CommandError, Row, Runtime, SqlValue, StoreError, Transaction
from feedmesh.actors.settings import Settings
from feedmesh.actors.work.task import Agent, Task
from feedmesh.sim.models import create_node
from feedmesh.sim.scenario import Scenario
from feedmesh.sim.scenario.setup import NodeSetup
from feedmesh.sim.trace import Trace, records, strip_secrets
from feedmesh.sim.world.clock import SimulatedClock
from feedmesh.sim.world.disk import Disk
from feedmesh.sim.world.faulty_database import FaultyDatabase, FaultyMarker, MemoryMarker
from feedmesh.sim.world.interface import StepError
from feedmesh.sim.world.stored_events import StoredEventReader
from feedmesh.sim.world.stub_agents import build_stub_agent
from feedmesh.sim.world.stub_consumers import add_stub_consumers
from feedmesh.sim.world.suspension import Suspension
from feedmesh.transport.memory import Network

# The wall clock time at the start of every run: 2030-01-01T00:00:00Z.
EPOCH_S = 1_893_456_000.0


@dataclass(frozen=True)
class UserCode:
    """The arguments of `simulate` that apply to one node: its agents, its app and its replaced components."""

    agents: Mapping[str, Agent] = field(default_factory=dict)
    app: App | None = None
    factories: NodeFactories | None = None


class MachineWorld(Protocol):
    """The part of the simulated world that a machine uses."""

    scenario: Scenario
    network: Network
    clock: SimulatedClock
    commit_count: int

    @property
    def now(self) -> Callable[[], float]: ...
    def add_record(self, record: records.Record) -> None: ...
    def get_trace(self) -> Trace: ...
    def record_error(self, node: str, description: str, error: BaseException) -> None: ...
    def record_subscriber_exception(self, node: str, error: Exception) -> None: ...


class Machine:
    """The state that persists across a node's restarts: its disk, clock offset and random number generator."""

    def __init__(self, world: MachineWorld, name: str, user_code: UserCode) -> None:
        self.world = world
        self.name = name
        self.user_code = user_code
        self.rng = random.Random(f"{name} {world.scenario.seed}")
        self.disk = Disk()
        self.database = FaultyDatabase(self.disk)
        self.marker = MemoryMarker()
        self.stored_events = StoredEventReader(name)
        self.backup: Disk | None = None
        # Called before each commit with `False`, and after it with `True`. It may call `Boot.kill`.
        self.on_commit: Callable[[bool], None] | None = None
        self.skew_s = 0.0
        self.boot: Boot | None = None
        self.activity_waiters = trio.lowlevel.ParkingLot()


class Boot:
    """One simulated node process, from start to exit. It also implements the `Database` of that process."""

    def __init__(self, machine: Machine, setup: NodeSetup) -> None:
        self.setup = setup
        self.alive = True
        self.has_started = trio.Event()  # set once the node is listening or has exited
        self.start_error: str | None = None  # set if a disk fault prevented the start
        self.running_node: Node | None = None  # from the start of its app until it is stopped or killed
        self._node: Node | None = None
        self._machine = machine
        self._world = machine.world
        self._host = machine.world.network.attach(machine.name)
        self._agents: dict[str, Agent] = {}
        self._scope = trio.CancelScope()
        self._ended = trio.Event()
        self._task: trio.lowlevel.Task | None = None  # the root of the process's tasks
        self._suspension: Suspension | None = None

    async def run(self) -> None:
        machine, setup, world = self._machine, self.setup, self._world
        self._task = trio.lowlevel.current_task()
        is_checked = world.scenario.is_checked(machine.name, setup.version)
        settings = strip_secrets(setup.settings)
        world.add_record(
            records.Booted(
                world.now(), machine.name, setup.version, settings, is_checked, consumers=setup.consumers
            )
        )
        self.apply_setup(setup)
        self._node = node = create_node(
            setup.version, setup.settings, self._build_runtime(), self._agents, machine.user_code.factories
        )
        try:
            with self._scope:
                app = add_stub_consumers(machine.user_code.app, setup.consumers)
                await node.run(app and partial(self._run_app, app), task_status=self)
        except Exception as error:
            if self.alive:
                if machine.database.io_error and not self.has_started.is_set() and _is_store_error(error):
                    self.start_error = "its disk returns I/O errors"
                else:
                    world.record_error(machine.name, "the node raised", error)
                self.kill()
        finally:
            self.alive = False
            self._ended.set()
            self.has_started.set()

    def started(self, _url: object = None, /) -> None:
        """Implement `trio.TaskStatus`, so that `run` can start the node without a nursery."""
        if self.alive and not self._scope.cancel_called:
            self.running_node = self._node
        self.has_started.set()

    async def _run_app(self, app: App, node: Node) -> None:
        try:
            self.running_node = node
            await _require_awaitable(app(node))
        except Exception as error:
            if self.alive:
                self._world.record_error(self._machine.name, "the app raised", error)

    async def _run_agent(self, name: str, agent: Agent, task: Task) -> str:
        """Run a user's agent. An exception fails only `task`, but a non-awaitable return value fails the run."""
        output = agent(task)
        try:
            _require_awaitable(output)
        except TypeError as error:
            self._world.record_error(self._machine.name, f"the agent `{name}` cannot be run:", error)
            raise
        return await output

    def apply_setup(self, setup: NodeSetup) -> None:
        """Replace the settings and agents that the node reads when it starts or reloads."""
        self.setup = setup
        self._agents.clear()
        self._agents |= {name: build_stub_agent(script) for name, script in setup.scripts.items()}
        for name, agent in self._machine.user_code.agents.items():
            self._agents[name] = partial(self._run_agent, name, agent)

    async def stop(self) -> None:
        self.resume()
        self._world.add_record(records.Stopped(self._world.now(), self._machine.name))
        self.running_node = None
        self._scope.cancel()
        await self._ended.wait()
        self._record_undispatched_events()

    def kill(self) -> None:
        """Crash the process. Its tasks stay suspended, so no `finally` block runs before `discard`."""
        self._record_undispatched_events()
        self._world.add_record(records.Stopped(self._world.now(), self._machine.name, crash=True))
        self._suspend()
        self._detach()
        if self._suspension:
            self._suspension.ignore_new_tasks()

    def _record_undispatched_events(self) -> None:
        machine, world = self._machine, self._world
        if (
            self._node
            and self._node.history.is_enabled
            and (
                events := machine.stored_events.read_undispatched_events(
                    machine.disk.connection, world.get_trace()
                )
            )
        ):
            world.add_record(records.Carried(world.now(), machine.name, events))

    def pause(self) -> None:
        if self._suspension:
            raise StepError(f"{self._machine.name} is already paused")
        self._world.add_record(records.Paused(self._world.now(), self._machine.name))
        self._suspend()

    def _suspend(self) -> None:
        if self._task and not self._suspension:
            self._suspension = Suspension(self._task)

    def resume(self) -> None:
        if self.alive and self._suspension:
            self._world.add_record(records.Resumed(self._world.now(), self._machine.name))
            self._end_suspension()

    def discard(self) -> None:
        """Cancel the tasks at the end of the run. Their `finally` blocks reach neither network nor disk."""
        if self.alive:
            self._detach()
        self._scope.shield = True  # so that `run` gets a late exception alone, not grouped with `Cancelled`
        self._scope.cancel()
        self._end_suspension()

    def _end_suspension(self) -> None:
        if self._suspension:
            self._suspension.resume()
            self._suspension = None

    def _detach(self) -> None:
        self.alive = False
        self.running_node = None
        self._host.detach()
        self._ended.set()
        self.has_started.set()

    # The node's `Runtime`

    def _build_runtime(self) -> Runtime:
        machine, now = self._machine, self._world.now
        # Each boot has its own generator, so that values drawn by a killed process do not affect the next boot.
        rng = random.Random(machine.rng.getrandbits(64))

        async def read_settings() -> Settings:
            return self.setup.settings

        return Runtime(
            server=self._host.server,
            client=self._host.client,
            database=self,
            history_marker=FaultyMarker(machine.marker, machine.database),
            now=lambda: EPOCH_S + now() + machine.skew_s,
            monotonic=now,
            random=rng.random,
            new_id=lambda: str(UUID(int=rng.getrandbits(128), version=4)),
            log=self._record_log_line,
            record_batch=self._record_batch,
            run_command=_reject_command,
            read_settings=read_settings,
            read_asset=lambda _: None,
            sleep=self._world.clock.sleep,
            log_traceback=partial(self._world.record_subscriber_exception, machine.name),
        )

    def _record_log_line(self, line: str) -> None:
        self._record_and_notify(records.Logged(self._world.now(), self._machine.name, line))

    def _record_batch(self, events: Sequence[Envelope]) -> None:
        self._record_and_notify(records.Carried(self._world.now(), self._machine.name, events))

    def _record_and_notify(self, record: records.Logged | records.Carried) -> None:
        if self.alive:
            self._world.add_record(record)
            if self._machine.activity_waiters:
                self._machine.activity_waiters.unpark_all()

    async def migrate(self, migrations: Sequence[str]) -> int:
        return await self._machine.database.migrate(migrations)

    async def commit(self, transactions: Sequence[Transaction]) -> Sequence[str | None]:
        """Commit `transactions` after all other tasks have blocked. Only a disk fault adds latency.

        The wait allows a crash to occur between enqueue and commit.
        """
        self._world.commit_count += 1
        if self.alive:
            await self._world.clock.wait_all_tasks_blocked()
            await self._call_commit_hook(is_durable=False)
        if self.alive:
            error_messages = await self._machine.database.commit(transactions)
            await self._call_commit_hook(is_durable=True)
            if self.alive:
                return error_messages
        return ["the process was killed"] * len(transactions)

    async def _call_commit_hook(self, *, is_durable: bool) -> None:
        if self._machine.on_commit and self.alive:
            self._machine.on_commit(is_durable)
            if not self.alive:
                await trio.lowlevel.cancel_shielded_checkpoint()  # at which this task is suspended too

    async def query(self, sql: str, parameters: Sequence[SqlValue]) -> list[Row]:
        return await self._machine.database.query(sql, parameters)


def _is_store_error(error: BaseException) -> bool:
    return isinstance(error, StoreError) or (
        isinstance(error, BaseExceptionGroup) and all(map(_is_store_error, error.exceptions))
    )


def _require_awaitable(returned: Awaitable[object]) -> Awaitable[object]:
    """Raise `TypeError` unless `returned` is awaitable.

    This checks the return value, not the function, because a lambda may return a coroutine.
    """
    if not isawaitable(returned):
        raise TypeError("the function did not return an awaitable: define it with `async def`")
    return returned


async def _reject_command(_: Command) -> str:
    raise CommandError("commands cannot be run in a simulation")
