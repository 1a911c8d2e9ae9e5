"""The interface between the scenario runner and the simulated or real nodes."""

from collections.abc import Sequence
from typing import Protocol

from feedmesh.sim.scenario.setup import NodeSetup
from feedmesh.sim.scenario.steps import Cut, Degrade, Proxy
from feedmesh.sim.trace import Record, Trace
from feedmesh.sim.trace.records import DiskChanged, Link
from feedmesh.transport import TransportClient
from feedmesh.transport.memory.connection import MemoryConnection

LinkFault = Cut | Degrade | Proxy


class StepError(Exception):
    """A step cannot be executed. The message gives the reason."""


class DiskFaultError(StepError):
    """A node refused a step's request while its disk was failing. That is correct, so the run continues."""


class World(Protocol):
    """The nodes, network and clock that a scenario runs on.

    The world records `Began`, and all activity of nodes and connections. The steps add the other records.
    """

    def now(self) -> float: ...

    def add_record(self, record: Record) -> None: ...

    def get_trace(self) -> Trace:
        """Return the records so far. Each result starts with the records of the previous call."""

    async def wait_for_activity(self, node: str) -> None:
        """Wait until the trace may have a new event or log line from `node`."""

    async def wait_for_first_contacts(self) -> None:
        """Wait until the nodes that have just started have probed their peers and connected to them."""

    async def wait_all_tasks_blocked(self) -> None:
        """Wait until every other task is blocked."""

    async def wait_until_idle(self) -> None:
        """Wait until the nodes have finished the work that needs no timer, such as a write to disk."""

    def get_url(self, source: str, target: str) -> str:
        """Return the URL at which the machine `source` reaches the node `target`.

        `source` may be `target` itself, or `OUTSIDE`.
        """

    def get_client(self, source: str) -> TransportClient:
        """Return a client that sends requests from the machine `source`, even while its node is stopped."""

    def is_running(self, node: str) -> bool: ...

    async def start_nodes(self, setups: Sequence[NodeSetup]) -> None:
        """Boot the nodes so that all are listening before any follows a peer. Records `Booted`."""

    async def stop_node(self, node: str, *, crash: bool) -> None:
        """Stop or crash `node`, and return once it has exited. Records `Stopped`.

        A clean stop first resumes a paused process, as a service manager does.
        """

    async def pause_node(self, node: str, duration_s: float) -> None:
        """Suspend the process of `node` for `duration_s`. Records `Paused` and `Resumed`."""

    def set_disk_faults(self, faults: DiskChanged) -> None: ...

    def back_up_data(self, node: str) -> None: ...

    def replace_data(self, node: str, *, from_backup: bool) -> None:
        """Delete the data of the stopped `node`, and with `from_backup` copy its latest backup in."""

    async def update_setup(self, setup: NodeSetup) -> None:
        """Replace the settings that a running node reads on its next reload. Records `Reloaded`."""

    def skew_clock(self, node: str, by_s: float) -> None: ...

    async def impair_links(self, links: Sequence[Link], fault: LinkFault) -> None:
        """Apply `fault` to `links`, ignoring the `from_` and `to` fields of `fault`."""

    def get_connections(self, link: Link) -> Sequence[MemoryConnection]:
        """Return the open connections on `link`, oldest first."""

    async def heal_links(self, links: Sequence[Link]) -> None: ...
