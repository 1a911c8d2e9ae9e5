"""The resources that a node keeps across restarts: a directory and a port."""

import shutil
import signal
import socket
import sqlite3
import struct
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec
import trio
from msgspec.structs import replace as replace_fields

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.host.database import DATABASE_FILE
from feedmesh.sim.real.command import CommandProcess
from feedmesh.sim.real.node import DISK_FAULTS_FILE, DISK_FAULTS_SIGNAL, SKEW_FILE
from feedmesh.sim.real.process import NodeProcess
from feedmesh.sim.scenario import FEEDMESH
from feedmesh.sim.scenario.setup import NodeSetup
from feedmesh.sim.trace.records import DiskChanged, Trace
from feedmesh.sim.world.stored_events import StoredEventReader


class Machine:
    """A node's directory, port, current process and lifecycle state."""

    setup: NodeSetup  # of its latest process

    def __init__(self, node: str, directory: Path, port: int) -> None:
        directory.mkdir()
        self.directory = directory
        self.data_directory = directory / "data"
        self.port = port
        self.paused_process: NodeProcess | CommandProcess | None = None
        self.commit_s = 0.0  # the latency of its disk
        self.state: Literal["off", "starting", "running", "stopping"] = "off"
        self.process: NodeProcess | CommandProcess | None = None
        self.started = trio.Event()  # also set when the start fails
        self.started.set()
        self._stored_events = StoredEventReader(node)
        self._skew_s = 0.0
        (directory / SKEW_FILE).write_bytes(struct.pack("d", 0))

    @property
    def runs_command(self) -> bool:
        """A command replaces only feedmesh. A node downgraded to AgentX runs the AgentX model instead."""
        return self.setup.command is not None and self.setup.version == FEEDMESH

    def apply_setup(self, setup: NodeSetup) -> None:
        """Store `setup`, overridden so that the node listens on loopback and writes only in `directory`."""
        settings = setup.settings
        bind, data_dir = f"127.0.0.1:{self.port}", str(self.data_directory)
        node = replace_fields(settings.node, bind=bind, data_dir=data_dir, tls=None)
        mesh = replace_fields(settings.mesh, ca=None)
        self.setup = replace(setup, settings=replace_fields(settings, node=node, mesh=mesh))

    def skew_clock(self, by_s: float) -> None:
        self._skew_s += by_s
        with (self.directory / SKEW_FILE).open(
            "r+b"
        ) as file:  # Truncating it would break the node's mapping.
            file.write(struct.pack("d", self._skew_s))

    def set_disk_faults(self, faults: DiskChanged) -> None:
        self.commit_s = faults.latency_s
        temporary_path = self.directory / f"{DISK_FAULTS_FILE}.new"
        temporary_path.write_bytes(msgspec.json.encode(faults))
        temporary_path.replace(self.directory / DISK_FAULTS_FILE)
        if self.state == "running" and isinstance(self.process, NodeProcess):
            self.process.send_signal(DISK_FAULTS_SIGNAL)

    def read_undispatched_events(self, trace: Trace) -> list[Envelope]:
        """Return the events that its exited process committed, but that `trace` lacks."""
        path = self.data_directory / DATABASE_FILE
        if self.runs_command or not path.exists():
            return []
        with closing(sqlite3.connect(path)) as database:
            return self._stored_events.read_undispatched_events(database, trace)

    def back_up_data(self) -> None:
        if self.setup.command:
            self._copy_data_directory()
            return
        with (
            closing(sqlite3.connect(self.data_directory / DATABASE_FILE)) as database,
            closing(sqlite3.connect(self.directory / "backup.db")) as backup,
        ):
            database.backup(backup)

    def _copy_data_directory(self) -> None:
        """Copy a command's files while its process is stopped, which gives what a crash would leave."""
        process = self.process if self.state == "running" and not self.paused_process else None
        if process:
            process.send_signal(signal.SIGSTOP)
        shutil.rmtree(self.directory / "backup", ignore_errors=True)
        self.data_directory.mkdir(mode=0o700, exist_ok=True)
        shutil.copytree(self.data_directory, self.directory / "backup", symlinks=True)
        if process:
            process.send_signal(signal.SIGCONT)

    def replace_data(self, *, from_backup: bool) -> None:
        shutil.rmtree(self.data_directory, ignore_errors=True)
        if from_backup and self.setup.command:
            shutil.copytree(self.directory / "backup", self.data_directory, symlinks=True)
        elif from_backup:
            self.data_directory.mkdir(mode=0o700)
            shutil.copy(self.directory / "backup.db", self.data_directory / DATABASE_FILE)


@asynccontextmanager
async def open_machines(nodes: Sequence[str]) -> AsyncIterator[dict[str, Machine]]:
    """Yield a `Machine` for each of `nodes`. On exit, stop their processes and delete their directories."""
    with tempfile.TemporaryDirectory(prefix="feedmesh-") as directory, ExitStack() as ports:
        # The directories are numbered, since a node's name may not be a valid file name.
        machines = {
            node: Machine(node, Path(directory, str(n)), reserve_port(ports)) for n, node in enumerate(nodes)
        }
        try:
            yield machines
        finally:
            async with trio.open_nursery() as nursery:
                for process in filter(None, (machine.process for machine in machines.values())):
                    process.send_signal(signal.SIGTERM)
                    process.send_signal(signal.SIGCONT)  # in case it is paused
                    nursery.start_soon(process.wait_or_kill)


def reserve_port(ports: ExitStack) -> int:
    """Bind a free port until `ports` closes, so that the OS does not reassign it while the node is down."""
    reservation = ports.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    port = int(reservation.getsockname()[1])
    if sys.platform != "linux":  # only Linux lets a node listen on a port that is still reserved
        reservation.close()
    return port
