"""The simulated world: machines on an in-memory network, in simulated time."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import trio

from feedmesh.actors.host.user_traceback import get_first_exception
from feedmesh.actors.settings import Settings
from feedmesh.sim.scenario import Scenario
from feedmesh.sim.scenario.setup import NodeSetup
from feedmesh.sim.scenario.steps import OUTSIDE, Cut, Degrade, Proxy
from feedmesh.sim.trace import Record, Trace, records, strip_secrets
from feedmesh.sim.trace.records import Link
from feedmesh.sim.world.app_monitor import AppMonitor, Snapshot, call_check
from feedmesh.sim.world.clock import SimulatedClock
from feedmesh.sim.world.context import Failure
from feedmesh.sim.world.disk import Disk
from feedmesh.sim.world.interface import LinkFault, StepError
from feedmesh.sim.world.machine import EPOCH_S, Boot, Machine, UserCode
from feedmesh.sim.world.recorder import ConnectionRecorder
from feedmesh.transport import TransportClient, memory
from feedmesh.transport.memory.connection import MemoryConnection

# A latency above zero ensures that nodes that start at the same time all listen before any request arrives.
_MIN_LATENCY_S = 0.001
# One-way trips: the round trips of a health probe, the stream and an AgentX catch-up, plus a margin.
_FIRST_CONTACT_TRIPS = 16
_LOOPBACK_URL = "http://127.0.0.1:18800"


class SimulatedWorld:
    """The `World` that runs every node in this process, and records the trace as it runs."""

    def __init__(
        self,
        scenario: Scenario,
        user_code: Mapping[str, UserCode],
        nursery: trio.Nursery,
        clock: SimulatedClock,
    ) -> None:
        self.scenario = scenario
        self.now = clock.now
        self.clock = clock
        self.errors: list[Failure] = []
        self.subscriber_exceptions: dict[tuple[str, str], Exception] = {}  # by node and `repr`
        self.has_shut_down = False
        self.commit_count = 0  # commits started so far, on all disks
        self._nursery = nursery
        self._boots: list[Boot] = []  # including those that have ended
        self._trace: list[Record] = [
            records.Began(
                self.now(),
                scenario.name,
                scenario.seed,
                EPOCH_S,
                0.0,
                scenario.latency.max_s,
                scenario.limits.backlog_bytes,
            )
        ]
        min_latency_s, self._max_latency_s = (max(s, _MIN_LATENCY_S) for s in scenario.latency)
        self.network = memory.Network(
            random.Random(f"network {scenario.seed}"),
            latency=(min_latency_s, self._max_latency_s),
            split=scenario.split,
            observer=ConnectionRecorder(self._trace, self.now, self._get_settings),
            timers=clock,
        )
        # The clients that steps use. They are not tied to a boot, so they work while the machine's node is down.
        self._clients = {name: self.network.attach(name).client for name in (*scenario.nodes, OUTSIDE)}
        self.machines = {name: Machine(self, name, user_code[name]) for name in scenario.nodes}
        self.app_monitor = AppMonitor(self.machines, self.now)
        nursery.start_soon(self.network.run)

    def shut_down(self) -> Trace:
        """Kill every node and return the trace. Records caused by the shutdown are not included."""
        trace = list(self._trace)
        self.has_shut_down = True
        self.clock.before_advance = None
        for machine in self.machines.values():
            machine.database.set_faults()
        for boot in self._boots:
            boot.discard()
        self._nursery.cancel_scope.cancel()
        return trace

    def record_error(self, node: str, description: str, error: BaseException) -> None:
        error = get_first_exception(error)
        self._add_error(Failure(self.now(), node, f"{description} {error!r}", cause=error))

    def record_subscriber_exception(self, node: str, error: Exception) -> None:
        if self.subscriber_exceptions.setdefault((node, repr(error)), error) is error:
            self.app_monitor.capture_states()

    def enforce_invariant(self, check_invariant: Callable[[Snapshot], object]) -> None:
        """Call `check_invariant` whenever time is about to advance, until it fails."""

        def check() -> None:
            if failure := call_check(
                "check_invariant", check_invariant, self.app_monitor.snapshot, self.now()
            ):
                self.clock.before_advance = None
                self._add_error(failure)

        self.clock.before_advance = check

    def _add_error(self, error: Failure) -> None:
        self.errors.append(replace(error, app_states=self.app_monitor.copy_states()))

    def _get_settings(self, node: str) -> Settings:
        return self._get_boot(node).setup.settings

    def _get_boot(self, node: str) -> Boot:
        boot = self.machines[node].boot
        assert boot is not None
        return boot

    # The methods of `World`

    def add_record(self, record: Record) -> None:
        self._trace.append(record)

    def get_trace(self) -> Trace:
        return self._trace

    async def wait_for_activity(self, node: str) -> None:
        await self.machines[node].activity_waiters.park()

    async def wait_for_first_contacts(self) -> None:
        await trio.sleep_until(math.ceil(_FIRST_CONTACT_TRIPS * self._max_latency_s))

    async def wait_all_tasks_blocked(self) -> None:
        await self.clock.wait_all_tasks_blocked()

    async def wait_until_idle(self) -> None:
        """Wait until all tasks are blocked and no commit has started since they were last blocked.

        Waiting once is not enough: a commit also waits for all tasks to block, and may cause another commit.
        """
        await self.wait_all_tasks_blocked()
        previous_count = None
        while previous_count != self.commit_count:
            previous_count = self.commit_count
            await self.wait_all_tasks_blocked()

    def get_url(self, source: str, target: str) -> str:
        return _LOOPBACK_URL if source == target else self.network.get_url(target)

    def get_client(self, source: str) -> TransportClient:
        return self._clients[source]

    def is_running(self, node: str) -> bool:
        boot = self.machines[node].boot
        return boot is not None and boot.alive

    async def start_nodes(self, setups: Sequence[NodeSetup]) -> None:
        for setup in setups:
            machine = self.machines[setup.node]
            machine.boot = Boot(machine, setup)
            self._boots.append(machine.boot)
            self._nursery.start_soon(machine.boot.run)
        boots = [self._get_boot(setup.node) for setup in setups]
        for boot in boots:
            await boot.has_started.wait()
        for boot in boots:
            if boot.start_error:
                raise StepError(f"{boot.setup.node} did not start: {boot.start_error}")

    async def stop_node(self, node: str, *, crash: bool) -> None:
        if crash:
            self._get_boot(node).kill()
        else:
            await self._get_boot(node).stop()

    async def pause_node(self, node: str, duration_s: float) -> None:
        boot = self._get_boot(node)
        boot.pause()
        await trio.sleep(duration_s)
        boot.resume()

    def set_disk_faults(self, faults: records.DiskChanged) -> None:
        self.machines[faults.node].database.set_faults(faults.latency_s, faults.full, faults.io_error)

    def back_up_data(self, node: str) -> None:
        machine = self.machines[node]
        machine.backup = Disk()
        machine.backup.copy_from(machine.disk)

    def replace_data(self, node: str, *, from_backup: bool) -> None:
        machine = self.machines[node]
        machine.marker.text = None  # No backup includes it.
        machine.disk = machine.database.database = Disk()
        if from_backup and machine.backup:
            machine.disk.copy_from(machine.backup)

    async def update_setup(self, setup: NodeSetup) -> None:
        self.add_record(records.Reloaded(self.now(), setup.node, strip_secrets(setup.settings)))
        self._get_boot(setup.node).apply_setup(setup)

    def skew_clock(self, node: str, by_s: float) -> None:
        self.machines[node].skew_s += by_s

    async def impair_links(self, links: Sequence[Link], fault: LinkFault) -> None:
        for source, target in links:
            apply_fault(self.network.get_link(source, target), fault)

    def get_connections(self, link: Link) -> Sequence[MemoryConnection]:
        return self.network.get_connections(*link)

    async def heal_links(self, links: Sequence[Link]) -> None:
        for source, target in links:
            self.network.get_link(source, target).heal()


def apply_fault(link: memory.NetworkLink, fault: LinkFault) -> None:
    match fault:
        case Cut(mode="drop"):
            link.drop()
        case Cut():
            link.reset()
        case Degrade():
            link.degrade(
                latency=fault.latency,
                bandwidth=fault.bandwidth,
                slice_bytes=fault.slice,
                break_after_bytes=fault.break_after,
            )
        case Proxy():
            wrong_authorization = fault.token and "Bearer wrong"
            link.add_proxy(
                memory.Proxy(
                    fault.status,
                    fault.buffer,
                    fault.close_after_s,
                    wrong_authorization,
                    fault.path,
                    fault.times,
                    None if fault.body is None else fault.body.encode(),
                    tuple((name.lower(), value) for name, value in fault.headers.items()),
                )
            )
