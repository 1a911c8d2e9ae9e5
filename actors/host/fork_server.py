"""The node's end of the process that forks a supervisor for each command: see `supervisor.py`."""

import os
import socket
import sys
from array import array
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

import trio

from feedmesh.actors.host.spawn import spawn_process

_ARGV = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))


class ForkServer(trio.abc.AsyncResource):
    """Starts its process for the first command, and again after that process has died."""

    def __init__(self) -> None:
        self._server: tuple[trio.Process, trio.socket.SocketType] | None = None
        self._lock = trio.Lock()

    async def start_supervisor(self, descriptors: Sequence[int]) -> None:
        """Send a command's stdin, stdout, stderr and control socket to a new supervisor. Raises `OSError`."""
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors).tobytes())]
        async with self._lock:
            if self._server:
                with suppress(ConnectionError):
                    await self._server[1].sendmsg([b"."], rights)
                    return
                await self.aclose()
            self._server = _start_server()
            await self._server[1].sendmsg([b"."], rights)

    async def aclose(self) -> None:
        if self._server:
            (process, server_socket), self._server = self._server, None
            server_socket.close()
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()


def _start_server() -> tuple[trio.Process, trio.socket.SocketType]:
    node_socket, child_socket = socket.socketpair()
    with node_socket, child_socket:
        process = spawn_process(
            [*_ARGV, str(child_socket.fileno())],
            stdin=DEVNULL,
            stdout=DEVNULL,
            stderr=DEVNULL,
            pass_fds=[child_socket.fileno()],
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            start_new_session=True,
        )
        return process, trio.socket.socket(fileno=node_socket.detach())
