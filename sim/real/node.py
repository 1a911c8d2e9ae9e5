"""`python -m feedmesh.sim.real.node LAUNCH_CONFIG CLOCK_FD`: runs a node of any version, with stub agents.

It runs the same node as `feedmesh serve`, but on the shared clock. Its protocol with the runner is:

    stdout  one byte when its imports have finished      stdin  one byte: boot
    stdout  one byte when it is listening                stdin  one byte for each idle poll
    stdout  an `IdleStatus` for each idle poll           stdin  EOF: the runner has exited
"""

import gc
import mmap
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import trio

from feedmesh.actors.host.config import Config
from feedmesh.actors.host.os_runtime import open_runtime
from feedmesh.actors.runtime import Database, Row, SqlValue, Transaction
from feedmesh.actors.settings import Settings
from feedmesh.actors.work.task import Agent
from feedmesh.sim.models import create_node
from feedmesh.sim.real.clock import SharedClock
from feedmesh.sim.real.idle_detection import TaskStepCounter
from feedmesh.sim.scenario import FEEDMESH
from feedmesh.sim.scenario.setup import AgentScript
from feedmesh.sim.trace.records import ConsumerScript, DiskChanged
from feedmesh.sim.world.faulty_database import FaultyDatabase, FaultyMarker
from feedmesh.sim.world.stub_agents import build_stub_agent
from feedmesh.sim.world.stub_consumers import add_stub_consumers
from feedmesh.transport import Request, Response, Route, TransportServer, Upgrade

SYNC_BYTE = b"."
# A `DiskChanged` record beside the launch config. It is read at boot and on this signal.
DISK_FAULTS_FILE = "disk-faults.json"
DISK_FAULTS_SIGNAL = signal.SIGUSR1
# The offset of the node's wall clock in seconds, as one double. The node maps it, so a change applies at once.
SKEW_FILE = "skew"


class LaunchConfig(msgspec.Struct, frozen=True):
    """The contents of the file that the runner writes for a node. It is read again on each reload."""

    version: str
    settings: Settings
    scripts: dict[str, AgentScript]
    consumers: dict[str, ConsumerScript]
    journal: str | None


class _LaunchConfigLoader(Config):
    """A `Config` that loads the settings and stub agents from a `LaunchConfig` file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.agents: dict[str, Agent] = {}

    def read_launch_config(self) -> LaunchConfig:
        return msgspec.json.decode(
            self._path.read_bytes(), type=LaunchConfig, dec_hook=lambda to, value: to(value)
        )

    def apply_disk_faults(self, database: FaultyDatabase) -> None:
        with suppress(FileNotFoundError):
            faults = msgspec.json.decode(
                self._path.with_name(DISK_FAULTS_FILE).read_bytes(), type=DiskChanged
            )
            database.set_faults(faults.latency_s, faults.full, faults.io_error)

    def map_skew(self) -> memoryview[float]:
        with self._path.with_name(SKEW_FILE).open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).cast("d")

    def load(self, log: Callable[[str], None] = print) -> Settings:
        launch_config = self.read_launch_config()
        self.agents.clear()
        self.agents |= {name: build_stub_agent(script) for name, script in launch_config.scripts.items()}
        return launch_config.settings


class _InstrumentedDatabase:
    """Counts pending database calls. They run in other processes, which idle polling does not cover."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.pending_call_count = 0
        self.call_finished = trio.lowlevel.ParkingLot()

    async def migrate(self, migrations: Sequence[str]) -> int:
        return await self._track_call(self._database.migrate(migrations))

    async def commit(self, transactions: Sequence[Transaction]) -> Sequence[str | None]:
        return await self._track_call(self._database.commit(transactions))

    async def query(self, sql: str, parameters: Sequence[SqlValue]) -> list[Row]:
        return await self._track_call(self._database.query(sql, parameters))

    async def _track_call[T](self, call: Awaitable[T]) -> T:
        self.pending_call_count += 1
        try:
            return await call
        finally:
            self.pending_call_count -= 1
            self.call_finished.unpark_all()


class _ForwardedForServer:
    """Gives an AgentX model's handlers the client address from `x-forwarded-for`.

    AgentX trusts every loopback connection, and all connections from a relay are loopback.
    """

    def __init__(self, server: TransportServer) -> None:
        self._server = server

    async def serve(self, routes: Sequence[Route], *, task_status: trio.TaskStatus[str]) -> None:
        def wrap_route(route: Route) -> Route:
            async def handle(request: Request) -> Response | Upgrade:
                remote = request.headers.get("x-forwarded-for", request.remote_address)
                return await route.handler(replace(request, remote_address=remote))

            return route._replace(handler=handle)

        await self._server.serve([wrap_route(route) for route in routes], task_status=task_status)


async def _serve(config: _LaunchConfigLoader, clock: SharedClock, runner: trio.abc.Stream) -> None:
    """Run the node until the runner closes stdin."""
    launch_config, skew = config.read_launch_config(), config.map_skew()
    journal = Path(launch_config.journal) if launch_config.journal else None
    # The trace is in causal order only if each event is in the journal before it is sent, even under load.
    async with open_runtime(config, lambda _: None, journal, journal_wait_s=60) as (settings, os_runtime):
        database = _InstrumentedDatabase(os_runtime.database)
        faulty_database = FaultyDatabase(database)
        runtime = replace(
            os_runtime,
            server=os_runtime.server
            if launch_config.version == FEEDMESH
            else _ForwardedForServer(os_runtime.server),
            database=faulty_database,
            history_marker=FaultyMarker(os_runtime.history_marker, faulty_database),
            now=lambda: clock.epoch_s + clock.current_time() + skew[0],
            monotonic=clock.current_time,
        )
        async with trio.open_nursery() as nursery:
            await nursery.start(_follow_disk_faults, config, faulty_database)
            node = create_node(launch_config.version, settings, runtime, config.agents)
            await nursery.start(node.run, add_stub_consumers(None, launch_config.consumers))
            gc.freeze()
            await runner.send_all(SYNC_BYTE)
            await _serve_idle_status(runner, database)
            nursery.cancel_scope.cancel()


async def _follow_disk_faults(
    config: _LaunchConfigLoader, database: FaultyDatabase, task_status: trio.TaskStatus[None]
) -> None:
    signal.signal(DISK_FAULTS_SIGNAL, signal.SIG_IGN)  # the handler that is restored when the block exits
    with trio.open_signal_receiver(DISK_FAULTS_SIGNAL) as signals:
        config.apply_disk_faults(database)
        task_status.started()
        async for _ in signals:
            config.apply_disk_faults(database)


async def _serve_idle_status(runner: trio.abc.Stream, database: _InstrumentedDatabase) -> None:
    step_counter = None  # Created lazily: only a run that skips time needs the cost of counting.
    while await runner.receive_some(1):
        step_counter = step_counter or TaskStepCounter()
        status = await step_counter.measure_idle_status()
        if database.pending_call_count:
            await database.call_finished.park()
            status = status._replace(next_deadline=0)
        elif trio.to_thread.current_default_thread_limiter().borrowed_tokens:  # such as a reload's read
            status = status._replace(next_deadline=0)
        await runner.send_all(status.to_bytes())


async def _main(config_path: Path, clock: SharedClock) -> None:
    runner = trio.StapledStream(trio.lowlevel.FdStream(1), trio.lowlevel.FdStream(0))

    async def boot_and_serve() -> None:
        await runner.send_all(SYNC_BYTE)
        if await runner.receive_some(1):
            await _serve(_LaunchConfigLoader(config_path), clock, runner)
        nursery.cancel_scope.cancel()

    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(boot_and_serve)
            await anext(signals)
            nursery.cancel_scope.cancel()


if __name__ == "__main__":
    shared_clock = SharedClock(int(sys.argv[2]))
    trio.run(_main, Path(sys.argv[1]), shared_clock, clock=shared_clock)
