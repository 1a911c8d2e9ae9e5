"""Starts and stops a node's process."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import trio

from feedmesh.actors.host.spawn import spawn_process
from feedmesh.sim.real.clock import SharedClock
from feedmesh.sim.real.idle_detection import IdleStatus
from feedmesh.sim.real.node import SYNC_BYTE, LaunchConfig
from feedmesh.sim.scenario.setup import NodeSetup
from feedmesh.sim.world.interface import StepError

# In real seconds. A node exits within 2 s of SIGTERM, unless the machine is heavily loaded.
_STOP_TIMEOUT_S = 5
_OUTPUT_TAIL_BYTES = 2000


class Process:
    """A child process in its own session: Ctrl-C reaches only the runner, and signals go to its group."""

    def __init__(self, argv: Sequence[str], output_path: Path, clock: SharedClock, **options: Any) -> None:
        self.output_path = output_path
        self._clock = clock
        with output_path.open("wb") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file} | options
            try:
                self.child = spawn_process(argv, start_new_session=True, **options)
            except OSError as error:
                raise StepError(f"cannot run {argv[0]}: {error.strerror}") from None
            except ValueError as error:
                raise StepError(f"cannot run {argv[0]}: {error}") from None
        self._reaped = False

    def send_signal(self, signal_number: signal.Signals) -> None:
        if not self._reaped:  # once it is reaped, its pid may be reused
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.child.pid, signal_number)

    async def wait_or_kill(self, extra_s: float = 0) -> None:
        """Wait `_STOP_TIMEOUT_S`, plus `extra_s` on the shared clock, then send SIGKILL to the process group."""
        with trio.move_on_after(_STOP_TIMEOUT_S * self._clock.speed + extra_s, shield=True):
            await self.child.wait()
        self.send_signal(signal.SIGKILL)
        self._reaped = True
        with trio.CancelScope(shield=True):
            await self.child.wait()
            if self.child.stdio:
                await self.child.stdio.aclose()

    async def describe_exit(self) -> str:
        """Wait for the process to exit, and describe its exit status and last error or line of output."""
        status = await self.child.wait()
        lines = self.output_path.read_bytes()[-_OUTPUT_TAIL_BYTES:].decode(errors="replace").splitlines()
        lines = [stripped for line in reversed(lines) if (stripped := line.strip(" |+-"))]
        last_line = next((line for line in lines if "Error" in line), lines[0] if lines else None)
        return f"its process exited with status {status}" + (f": {last_line}" if last_line else "")


class NodeProcess(Process):
    """The runner's handle on a `feedmesh.sim.real.node` process."""

    def __init__(self, directory: Path, setup: NodeSetup, journal: Path | None, clock: SharedClock) -> None:
        self._config_path = directory / "launch-config.json"
        self._journal = journal
        self.write_config(setup)
        # Without -P, a package in the user's working directory could shadow ours.
        argv = [
            sys.executable,
            "-P",
            "-m",
            "feedmesh.sim.real.node",
            str(self._config_path),
            str(clock.descriptor),
        ]
        pipe = subprocess.PIPE
        super().__init__(
            argv, directory / "output", clock, stdin=pipe, stdout=pipe, pass_fds=[clock.descriptor]
        )

    def write_config(self, setup: NodeSetup) -> None:
        journal = str(self._journal) if self._journal else None
        launch_config = LaunchConfig(
            setup.version, setup.settings, dict(setup.scripts), setup.consumers, journal
        )
        self._config_path.write_bytes(msgspec.json.encode(launch_config, enc_hook=float))

    async def wait_until_ready(self) -> None:
        if not await self._receive_message():
            raise StepError(await self.describe_exit())

    async def boot(self) -> None:
        await self.send_sync_byte()
        await self.wait_until_ready()

    async def send_sync_byte(self) -> None:
        assert self.child.stdin
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await self.child.stdin.send_all(SYNC_BYTE)

    async def receive_idle_status(self) -> IdleStatus | None:
        """Read the response to `send_sync_byte`. Return `None` if the process has exited."""
        data = await self._receive_message()
        return IdleStatus.from_bytes(data) if data else None

    async def _receive_message(self) -> bytes:
        """Read one message, or `b""` at EOF. Messages are smaller than PIPE_BUF, so they are never split."""
        assert self.child.stdout
        try:
            return bytes(await self.child.stdout.receive_some())
        except trio.ClosedResourceError:
            return b""
