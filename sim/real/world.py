"""The `World` implementation that runs each node as an OS process."""

import math
import random
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import msgspec
import trio
import trio.testing
from msgspec.structs import replace as replace_fields

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.host.file_limits import raise_open_file_limit
from feedmesh.sim.real.clock import SharedClock, open_shared_clock
from feedmesh.sim.real.command import CommandProcess
from feedmesh.sim.real.idle_detection import IdleStatus, IdleTimeSkipper
from feedmesh.sim.real.machine import Machine, open_machines
from feedmesh.sim.real.process import NodeProcess
from feedmesh.sim.real.relay import Relays
from feedmesh.sim.real.trace_collector import TraceCollector
from feedmesh.sim.scenario import Scenario, ScenarioError
from feedmesh.sim.scenario.setup import NodeSetup
from feedmesh.sim.scenario.steps import OUTSIDE
from feedmesh.sim.trace import Record, Trace, records, strip_secrets
from feedmesh.sim.trace.records import Link
from feedmesh.sim.trace.views import TraceView, build_feeds
from feedmesh.sim.world.context import Failure
from feedmesh.sim.world.interface import LinkFault, StepError
from feedmesh.sim.world.recorder import ConnectionRecorder
from feedmesh.sim.world.simulated import apply_fault
from feedmesh.transport import TransportClient, TransportError
from feedmesh.transport.background import open_background_nursery
from feedmesh.transport.http.client import HttpClient
from feedmesh.transport.memory import Network, Observer
from feedmesh.transport.memory.connection import MemoryConnection

# In real seconds: the scheduling delay allowed on a loaded machine, and a node's time to react to a step.
MAX_LAG_S = 0.5
_REACTION_TIME_S = 0.05
_JOURNAL_POLL_INTERVAL_S = 0.01

# On the shared clock: the longest clean stop of a node whose disk is slow.
_SLOW_DISK_STOP_S = 10

# One-way trips for a health probe, the stream request and a catch-up request, with a margin.
_FIRST_CONTACT_TRIP_COUNT = 16
# In real seconds: how long a slow implementation may take to contact its peers before the steps start anyway.
_FIRST_CONTACT_TIMEOUT_S = 5

_AGENT_CARD_PATH = "/.well-known/agent-card.json"

# The version that the trace records for a node that runs an external command.
COMMAND_VERSION = "command"


@asynccontextmanager
async def open_world(
    scenario: Scenario,
    clock: SharedClock | None = None,
    *,
    skipping: bool = False,
    recording: bool = True,
    max_lag_s: float = MAX_LAG_S,
) -> AsyncIterator[RealWorld]:
    """Yield a `RealWorld`. Its processes and files are removed when the block exits.

    If `clock` is given, it must also be trio's clock. Without it, the world runs in real time.
    """
    raise_open_file_limit()  # The 380 links of 20 nodes use at least three descriptors each.
    async with AsyncExitStack() as stack:
        clock = clock or stack.enter_context(open_shared_clock(speed=1))
        machines = await stack.enter_async_context(open_machines(list(scenario.nodes)))
        client = await stack.enter_async_context(HttpClient())
        nursery = await stack.enter_async_context(open_background_nursery())
        world = RealWorld(
            scenario,
            machines,
            clock,
            client,
            nursery,
            skipping=skipping,
            recording=recording,
            max_lag_s=max_lag_s,
        )
        stack.callback(world.close)
        yield world


class RealWorld:
    """Runs nodes as processes, connects them through fault-injecting relays, and records the trace."""

    def __init__(
        self,
        scenario: Scenario,
        machines: dict[str, Machine],
        clock: SharedClock,
        client: TransportClient,
        nursery: trio.Nursery,
        *,
        skipping: bool,
        recording: bool,
        max_lag_s: float,
    ) -> None:
        self.now = clock.current_time
        self.errors: list[Failure] = []  # one for each process that exited unexpectedly
        self.nodes_started = trio.Event()  # set after the first start, which precedes the steps
        self.delayed_node: str | None = None  # one whose request timed out while `_admit_request` delayed it
        self._scenario, self._machines, self._clock = scenario, machines, clock
        self._client, self._nursery, self._recording = client, nursery, recording
        self._start_failures: dict[str, str] = {}  # error messages of the latest start, by node
        self._tolerance_s = max_lag_s * max(1, clock.speed)
        start_record = records.Began(
            self.now(), scenario.name, scenario.seed, clock.epoch_s, self._tolerance_s, scenario.latency.max_s
        )
        self._trace = TraceCollector(start_record, clock)

        recorder = ConnectionRecorder(self._trace, self.now, lambda node: machines[node].setup.settings)
        observer = recorder if recording else Observer()
        network = Network(
            random.Random(scenario.seed), latency=scenario.latency, split=scenario.split, observer=observer
        )
        self._relays = Relays(network, observer, client, nursery, self._admit_request)
        for name in (*machines, OUTSIDE):
            self._relays.add_machine(name)
        self.get_url = self._relays.get_url

        self._idle_poll_lock = trio.Lock()
        self._skipper = IdleTimeSkipper(clock, self._poll_idle_status) if skipping else None
        if self._skipper:
            nursery.start_soon(self._skipper.run)
        elif recording:
            nursery.start_soon(self._poll_journals)

    def get_direct_url(self, node: str) -> str:
        """Return the node's own URL. Requests to it bypass the relays and are not recorded in the trace."""
        return f"http://127.0.0.1:{self._machines[node].port}"

    async def request_health(self, node: str) -> None:
        """Return once `node` has responded or refused the connection."""
        with suppress(TransportError):
            async with self._client.request("GET", f"{self.get_direct_url(node)}/health", {}):
                pass

    def find_pid(self, node: str) -> int | None:
        process = self._machines[node].process
        return process.child.pid if process and self.is_running(node) else None

    def close(self) -> None:
        for node in self._machines:
            self._trace.close_node_files(node)

    # The `World` interface and its helpers.

    def add_record(self, record: Record) -> None:
        if self._recording:
            self._trace.append(record)

    def get_trace(self) -> Trace:
        self._trace.read_new_records()
        return self._trace

    async def wait_for_activity(self, node: str) -> None:
        await self._trace.record_waiters[node].park()

    async def wait_for_first_contacts(self) -> None:
        if self._start_failures:  # Fail early: the steps are meaningless if a node did not start.
            raise ScenarioError(f"{self._scenario.name}: {'; '.join(self._start_failures.values())}")
        self.nodes_started.set()
        await trio.sleep(_FIRST_CONTACT_TRIP_COUNT * self._scenario.latency.max_s)
        with trio.move_on_after(_FIRST_CONTACT_TIMEOUT_S * max(1, self._clock.speed)):
            while self._recording and self._has_pending_first_contact():  # noqa: ASYNC110
                await trio.sleep(_REACTION_TIME_S * max(1, self._clock.speed))
        # The checkers count a contact only if it precedes a fault or an event by more than the tolerance.
        await trio.sleep(self._tolerance_s + _REACTION_TIME_S * self._clock.speed)

    def _has_pending_first_contact(self) -> bool:
        """Return whether a checked follower's first attempt has neither succeeded nor failed yet."""
        return any(
            all(attempt.caught_up_time == attempt.end == math.inf for attempt in feed.attempts)
            for feed in build_feeds(TraceView(self.get_trace()))
            if any(boot.booted.judged and feed.get_followed_intervals(boot) for boot in feed.boots)
        )

    async def wait_all_tasks_blocked(self) -> None:
        await trio.testing.wait_all_tasks_blocked()

    async def wait_until_idle(self) -> None:
        if self._skipper:
            await self._skipper.wait_until_idle()
        else:
            # A round trip to each node extends the wait by however long a loaded machine delays that node.
            with trio.move_on_after(self._tolerance_s):
                for node, machine in self._machines.items():
                    if self.is_running(node) and not machine.paused_process:
                        await self.request_health(node)
            await trio.sleep(_REACTION_TIME_S * self._clock.speed)

    def get_client(self, source: str) -> TransportClient:
        return self._client

    def is_running(self, node: str) -> bool:
        return self._machines[node].state == "running"

    def skew_clock(self, node: str, by_s: float) -> None:
        self._machines[node].skew_clock(by_s)

    async def impair_links(self, links: Sequence[Link], fault: LinkFault) -> None:
        for link in links:
            apply_fault(self._relays.network.get_link(*link), fault)

    def get_connections(self, link: Link) -> Sequence[MemoryConnection]:
        return self._relays.network.get_connections(*link)

    async def heal_links(self, links: Sequence[Link]) -> None:
        for link in links:
            self._relays.network.get_link(*link).heal()

    async def update_setup(self, setup: NodeSetup) -> None:
        machine = self._machines[setup.node]
        assert machine.process
        self.add_record(records.Reloaded(self.now(), setup.node, strip_secrets(setup.settings)))
        machine.apply_setup(setup)
        machine.process.write_config(machine.setup)

    async def stop_node(self, node: str, *, crash: bool) -> None:
        machine = self._machines[node]
        assert machine.process
        if machine.runs_command:
            await self.wait_until_idle()  # so that its last events are recorded before its stream closes
        if not crash:
            self._resume_process(machine)
        machine.state, machine.paused_process = "stopping", None
        self._relays.node_urls.pop(node, None)
        machine.process.send_signal(signal.SIGKILL if crash else signal.SIGTERM)
        self.add_record(records.Stopped(self.now(), node, crash))
        await machine.process.wait_or_kill(_SLOW_DISK_STOP_S if machine.commit_s else 0)
        self._trace.close_node_files(node)
        if events := machine.read_undispatched_events(self._trace):
            self.add_record(records.Carried(self.now(), node, events))
        machine.state = "off"

    async def pause_node(self, node: str, duration_s: float) -> None:
        machine = self._machines[node]
        async with self._idle_poll_lock:  # a stopped process would never respond to a poll in progress
            process = machine.process
            assert process
            if machine.paused_process:
                raise StepError(f"{node} is already paused")
            machine.paused_process = process
            process.send_signal(signal.SIGSTOP)
            self.add_record(records.Paused(self.now(), node))
        await trio.sleep(duration_s)
        if machine.paused_process is process:
            self._resume_process(machine)

    def _resume_process(self, machine: Machine) -> None:
        if process := machine.paused_process:
            machine.paused_process = None
            self.add_record(records.Resumed(self.now(), machine.setup.node))
            process.send_signal(signal.SIGCONT)

    def set_disk_faults(self, faults: records.DiskChanged) -> None:
        self._machines[faults.node].set_disk_faults(faults)

    def back_up_data(self, node: str) -> None:
        self._machines[node].back_up_data()

    def replace_data(self, node: str, *, from_backup: bool) -> None:
        self._machines[node].replace_data(from_backup=from_backup)

    async def start_nodes(self, setups: Sequence[NodeSetup]) -> None:
        machines = [self._machines[setup.node] for setup in setups]
        for machine, setup in zip(machines, setups, strict=True):
            machine.apply_setup(setup)
            machine.state, machine.started = "starting", trio.Event()
        failures = self._start_failures = {}

        async def run_phase(phase: Callable[[Machine], Awaitable[None]], *, commands: bool) -> None:
            async def run_on_machine(machine: Machine) -> None:
                try:
                    await phase(machine)
                except StepError as error:
                    failures[machine.setup.node] = f"{machine.setup.node} did not start: {error}"

            async with trio.open_nursery() as nursery:
                for machine in machines:
                    if machine.runs_command == commands and machine.setup.node not in failures:
                        nursery.start_soon(run_on_machine, machine)

        # Spawning is slow, so it comes first: no node's timers should run for long before its peers are up.
        await run_phase(self._spawn_node, commands=False)
        await run_phase(self._spawn_command, commands=True)
        await run_phase(self._boot_node, commands=False)
        await run_phase(self._record_command_events, commands=True)
        for machine in machines:
            machine.state = "off" if machine.setup.node in failures else "running"
            machine.started.set()
        for node in failures:
            if process := self._machines[node].process:
                process.send_signal(signal.SIGKILL)
                await process.wait_or_kill()
        if failures:
            raise StepError("; ".join(failures.values()))

    async def _spawn_node(self, machine: Machine) -> None:
        journal = machine.directory / "journal"
        journal.write_bytes(b"")
        machine.process = NodeProcess(
            machine.directory, machine.setup, journal if self._recording else None, self._clock
        )
        await machine.process.wait_until_ready()

    async def _boot_node(self, machine: Machine) -> None:
        assert isinstance(machine.process, NodeProcess)
        await machine.process.boot()
        self._handle_boot(machine, machine.setup.version)
        self._trace.follow_journal(machine.setup.node, machine.directory / "journal")

    async def _spawn_command(self, machine: Machine) -> None:
        machine.process = CommandProcess(machine.directory, machine.setup, self._client, self._clock)
        await machine.process.wait_until_listening()

    async def _record_command_events(self, machine: Machine) -> None:
        """Record a command node's boot, then its output and the events on its envelope stream."""
        node, process = machine.setup.node, machine.process
        assert isinstance(process, CommandProcess)
        booted = self._handle_boot(machine, COMMAND_VERSION)
        booted_index = len(self._trace) - 1
        self._trace.follow_log(node, process.output_path)

        def record_events(events: Sequence[Envelope]) -> None:
            if events:
                self.add_record(records.Carried(self.now(), node, events))

        def mark_incomplete() -> None:
            if self._recording and machine.process is process and machine.state in ("starting", "running"):
                self._trace[booted_index] = replace_fields(
                    booted, t=self._trace[booted_index].t, witnessed=False
                )

        reloaded_ids = {
            event.id
            for record in (self._trace if machine.setup.settings.events.history else ())
            if isinstance(record, records.Carried) and record.node == node
            for event in record.events
        }
        await self._nursery.start(process.follow_events, reloaded_ids, record_events, mark_incomplete)

    def _handle_boot(self, machine: Machine, version: str) -> records.Booted:
        node, setup = machine.setup.node, machine.setup
        is_checked = self._scenario.is_checked(node, setup.version)
        booted = records.Booted(
            self.now(),
            node,
            version,
            strip_secrets(setup.settings),
            is_checked,
            consumers={} if machine.runs_command else setup.consumers,
        )
        self.add_record(booted)
        self._relays.node_urls[node] = self.get_direct_url(node)
        self._relays.clock_speeds[node] = 1 if machine.runs_command else self._clock.speed
        self._nursery.start_soon(self._monitor_process, machine)
        return booted

    async def _monitor_process(self, machine: Machine) -> None:
        """Record an error if the machine's process exits without having been stopped."""
        node, process = machine.setup.node, machine.process
        assert process
        await machine.started.wait()
        await process.child.wait()
        if machine.process is process and self.is_running(node):
            self.errors.append(
                Failure(self.now(), node, f"the node exited unexpectedly: {await process.describe_exit()}")
            )
            await self.stop_node(node, crash=True)

    async def _admit_request(self, source: str, target: str, path: str) -> bytes | None:
        """Delay a request until `source` has started, or return the body of a response in place of `target`.

        The delay lets all nodes listen before any follows. A command may probe its peers before it listens,
        as AgentX does, so only its request for the feed is delayed. A peer that is itself starting cannot
        serve its agent card yet, and a failed probe would make AgentX ignore it for a minute.
        """
        if (machine := self._machines.get(source)) is None or machine.started.is_set():
            return None
        if not machine.runs_command or path == "/events":
            try:
                await machine.started.wait()
            finally:
                if not machine.started.is_set():
                    self.delayed_node = source
        elif path == _AGENT_CARD_PATH and self._machines[target].state == "starting":
            return _encode_agent_card(self._machines[target].setup, self.get_url(source, target))
        return None

    async def _poll_journals(self) -> None:
        while True:
            await trio.sleep(_JOURNAL_POLL_INTERVAL_S * self._clock.speed)
            self._trace.read_new_records()

    async def _poll_idle_status(self) -> list[IdleStatus] | None:
        """Return the status of each node that is not off or paused, or `None` if any cannot report one."""
        async with self._idle_poll_lock:
            machines = [m for m in self._machines.values() if m.state != "off" and not m.paused_process]
            processes = [
                m.process for m in machines if m.state == "running" and type(m.process) is NodeProcess
            ]
            statuses = []
            if len(processes) == len(machines):
                for process in processes:
                    await process.send_sync_byte()
                statuses = [
                    status for process in processes if (status := await process.receive_idle_status())
                ]
        self._trace.read_new_records()
        return statuses if len(statuses) == len(machines) else None


def _encode_agent_card(setup: NodeSetup, url: str) -> bytes:
    skills = [{"id": name, "name": name, "description": "", "tags": []} for name in setup.settings.agents]
    capabilities = {"streaming": True, "pushNotifications": False, "stateTransitionHistory": False}
    identity = {"name": setup.settings.node.name, "description": "", "url": url, "version": setup.version}
    modes = {"defaultInputModes": ["text"], "defaultOutputModes": ["text"]}
    return msgspec.json.encode(
        {**identity, "capabilities": capabilities, "skills": skills, "channels": [], **modes}
    )
