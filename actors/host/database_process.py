"""The node's client for a child process that owns one SQLite connection. The child runs `sqlite.py`."""

import os
import pickle
import socket
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import trio

from feedmesh.actors.host import sqlite
from feedmesh.actors.host.allocator import ALLOCATOR_VARIABLES
from feedmesh.actors.host.spawn import spawn_process
from feedmesh.actors.runtime import StoreError

# A message that fits in the socket buffer is sent in one event loop iteration. The kernel may grant less.
_BUFFER_BYTES = 1024 * 1024
_RECEIVE_BYTES = 128 * 1024
# A killed process that is blocked on a hung disk exits only when the disk responds.
_KILL_TIMEOUT_S = 1


class ProcessExitedError(StoreError):
    """The database process exited before it responded, so the request may or may not have taken effect."""


class DatabaseProcess:
    """A database child process, and the socket over which it exchanges length-prefixed pickles."""

    def __init__(self, process: trio.Process, parent_socket: trio.socket.SocketType) -> None:
        self.process = process
        self._socket = parent_socket
        self._lock = trio.Lock()
        # Instance state, not locals, so that requests and responses stay paired after a cancelled call.
        self._unsent_parts = deque[bytes]()
        self._unsent = bytearray()  # precedes `_unsent_parts`
        self._received = bytearray()
        self._pending_response_count = 0

    @classmethod
    def start(cls, path: Path, inode: int, role: str, inherited_fds: Sequence[int] = ()) -> Self:
        """Start a process that uses `path` only while it has the inode number `inode`."""
        parent_socket, child_socket = socket.socketpair()
        with parent_socket, child_socket:
            for endpoint in (parent_socket, child_socket):
                endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            process = spawn_process(
                [sys.executable, "-I", "-S", sqlite.__file__, role, str(path), str(inode)],
                stdin=child_socket.fileno(),
                stdout=child_socket.fileno(),
                pass_fds=inherited_fds,
                env=os.environ | ALLOCATOR_VARIABLES,
                start_new_session=True,
            )
            return cls(process, trio.socket.socket(fileno=parent_socket.detach()))

    async def send_request(self, operation: str, *arguments: object) -> Any:
        """Call `operation` of `sqlite.py` in the child and return its result. Raises `StoreError`."""
        parts = _pickle_in_parts((operation, arguments))
        async with self._lock:
            self._unsent_parts += sum(map(len, parts)).to_bytes(sqlite.LENGTH_BYTES), *parts
            del parts
            self._pending_response_count += 1
            try:
                while self._unsent or self._unsent_parts:
                    while self._unsent_parts and len(self._unsent) < _BUFFER_BYTES:
                        self._unsent += self._unsent_parts.popleft()
                    del self._unsent[: await self._socket.send(self._unsent)]
                while self._pending_response_count:
                    result, error_message = await self._receive_response()
                    self._pending_response_count -= 1
            except OSError, EOFError:
                raise ProcessExitedError("the database process has exited") from None
        if error_message is not None:
            raise StoreError(error_message)
        return result

    async def close(self, timeout_s: float = 0) -> None:
        """Close the socket, wait up to `timeout_s` for the child to exit, then kill it."""
        self._socket.close()
        with trio.move_on_after(timeout_s, shield=True):
            await self.process.wait()
        self.process.kill()
        with trio.move_on_after(_KILL_TIMEOUT_S, shield=True):
            await self.process.wait()

    async def _receive_response(self) -> Any:
        start = sqlite.LENGTH_BYTES
        while len(self._received) < (end := start + int.from_bytes(self._received[:start])):
            if not (chunk := await self._socket.recv(_RECEIVE_BYTES)):
                raise EOFError
            self._received += chunk
        return pickle.loads(self._received.take_bytes(end)[start:])


class PickledValue:
    """An argument that is pickled ahead of its request. The child receives the original value."""

    def __init__(self, value: object) -> None:
        self._data = b"".join(_pickle_in_parts(value))

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return pickle.loads, (self._data,)


def _pickle_in_parts(value: object) -> list[bytes]:
    """Return the pickle of `value` in parts. Large `bytes` objects are among them, and are not copied."""
    parts: list[bytes] = []
    pickler = _BuiltinPickler(SimpleNamespace(write=parts.append))
    pickler.fast = True  # Disables memoization, which is most of the cost. Rows have no cycles.
    pickler.dump(value)
    return parts


class _BuiltinPickler(pickle.Pickler):
    """Pickles subclasses such as `Seconds` as their built-in types: the child cannot import our classes."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, str):
            return str, (str.__str__(value),)
        builtin_type: type[Any]
        for builtin_type in (float, int, bytes, tuple, list):
            if isinstance(value, builtin_type):
                return builtin_type, (builtin_type(value),)
        return NotImplemented
