"""Runs an agent's command under `supervisor.py`, which ends its processes when the task or the node ends."""

import errno
import marshal
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio

from feedmesh.actors.events.envelope import replace_lone_surrogates
from feedmesh.actors.host.fork_server import ForkServer
from feedmesh.actors.runtime import Command, CommandError, ResourceShortageError

_INHERITED_VARIABLES = (
    "HOME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TMPDIR",
    "TZ",
    "USER",
)
# The delay between SIGTERM and SIGKILL. It must be well under the node's two-second shutdown limit.
_GRACE_S = 0.5
_MAX_LAST_STDERR_LINE_CHARS = 500
# More than the 2,000 characters that a step keeps, in any script.
_MAX_STDERR_LINE_BYTES = 8192
# Each line becomes an event. This many hold the event loop for about 5 ms.
_STDERR_LINES_PER_CHECKPOINT = 500
_BACKPRESSURE_POLL_INTERVAL_S = 0.05
_SHORTAGE_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOBUFS, errno.ETOOMANYREFS)


async def run_command(fork_server: ForkServer, command: Command) -> str:
    """Run `command` and return its stdout.

    Raises `CommandError` if it cannot start, fails or exceeds its output limit, and `ResourceShortageError`
    if it may be able to start later.
    """
    request = _encode_request(command)
    async with _open_supervisor(fork_server) as supervisor:
        output = _OutputCollector(command, supervisor)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_write_stdin, supervisor.stdin, command.stdin)
            nursery.start_soon(_stop_reading_after_exit, supervisor, request, nursery.cancel_scope)
            async with trio.open_nursery() as read_nursery:
                read_nursery.start_soon(output.read_stdout, nursery.cancel_scope)
                read_nursery.start_soon(output.read_stderr, nursery.cancel_scope)
            await supervisor.command_ended.wait()
            nursery.cancel_scope.cancel()
    if output.overflowed_stream:
        raise CommandError(
            f"wrote more than the limit of {command.max_output_bytes} bytes to {output.overflowed_stream}"
        )
    reports = supervisor.reports
    if "error" in reports:
        raise _make_start_error(command.argv[0], reports["error"])
    if "chdir" in reports:
        raise _make_start_error(command.directory, reports["chdir"])
    if "starting" not in reports:
        raise ResourceShortageError("its supervisor process was killed, probably for lack of memory")
    if status := reports.get("exit", -signal.SIGKILL):
        exit_reason = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        raise CommandError(
            f"{exit_reason}: {output.last_stderr_line}" if output.last_stderr_line else exit_reason
        )
    return command.stdout.decode(errors="replace")


class _Supervisor:
    """The node's end of a supervisor process, and of the command's pipes."""

    def __init__(self, stdin_fd: int, stdout_fd: int, stderr_fd: int, control_fd: int) -> None:
        self.stdin, self.stdout, self.stderr = map(trio.lowlevel.FdStream, (stdin_fd, stdout_fd, stderr_fd))
        self.command_ended = trio.Event()
        self._control = trio.SocketStream(trio.socket.socket(fileno=control_fd))
        self._received = b""

    @property
    def reports(self) -> dict[str, int]:
        lines = self._received.decode().split("\n")[:-1]
        return {name: int(value) for name, value in map(str.split, lines)}

    async def run_until_command_ends(self, request: bytes) -> None:
        with suppress(trio.BrokenResourceError):
            await self._control.send_all(request)
        while "exit" not in self.reports and await self._receive_reports():
            pass
        self.command_ended.set()

    async def terminate_processes(self) -> None:
        """Have the supervisor end every descendant, and wait until it has exited."""
        with suppress(trio.BrokenResourceError):
            await self._control.send_eof()
        with trio.move_on_after(4 * _GRACE_S):
            while await self._receive_reports():
                pass
            return
        if pid := self.reports.get("starting"):  # The command has stopped its group with SIGSTOP.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)

    async def close(self) -> None:
        await self.terminate_processes()
        for stream in (self.stdin, self.stdout, self.stderr):
            stream.close()
        self._control.socket.close()

    async def _receive_reports(self) -> bool:
        """Receive more reports. Return `False` once the supervisor has closed the socket."""
        try:
            chunk = await self._control.receive_some()
        except trio.BrokenResourceError:
            return False
        self._received += chunk
        return bool(chunk)


@asynccontextmanager
async def _open_supervisor(fork_server: ForkServer) -> AsyncIterator[_Supervisor]:
    with ExitStack() as child_stack, ExitStack() as node_stack:

        def register_pair(node_fd: int, child_fd: int) -> tuple[int, int]:
            node_stack.callback(os.close, node_fd)
            child_stack.callback(os.close, child_fd)
            return node_fd, child_fd

        try:
            node_fds, child_fds = zip(
                register_pair(*reversed(os.pipe())),
                register_pair(*os.pipe()),
                register_pair(*os.pipe()),
                register_pair(*(end.detach() for end in socket.socketpair())),
                strict=True,
            )
            await fork_server.start_supervisor(child_fds)
        except OSError as error:
            raise _make_start_error(sys.executable, error.errno or 0) from None
        node_stack.pop_all()
    supervisor = _Supervisor(*node_fds)
    try:
        yield supervisor
    finally:
        with trio.CancelScope(shield=True):
            await supervisor.close()


def _encode_request(command: Command) -> bytes:
    def encode_text(text: str) -> bytes:
        if "\0" in text:
            raise CommandError("could not start: an argument, variable or path contains a NUL character")
        return os.fsencode(text)

    env = {encode_text(name): encode_text(value) for name, value in _build_environment(command.env).items()}
    argv = [encode_text(argument) for argument in command.argv]
    if not argv[0] or not all(name and b"=" not in name for name in env):
        raise CommandError("could not start: the program's name is empty, or a variable's name is invalid")
    return marshal.dumps((argv, encode_text(command.directory or ""), env, _GRACE_S))


def _make_start_error(path: str | None, error_number: int) -> Exception:
    if error_number in _SHORTAGE_ERRNOS:
        return ResourceShortageError(os.strerror(error_number).lower())
    return CommandError(f"could not start: {path}: {os.strerror(error_number)}")


async def _stop_reading_after_exit(
    supervisor: _Supervisor, request: bytes, read_scope: trio.CancelScope
) -> None:
    """Run the command. Then terminate its descendants and cancel `read_scope`, each after a grace period.

    The descendants can keep the pipes open: a `tee` that is about to finish, or a daemon.
    """
    await supervisor.run_until_command_ends(request)
    await trio.sleep(_GRACE_S)
    await supervisor.terminate_processes()
    await trio.sleep(_GRACE_S)  # A process that could not be killed may still keep the pipes open.
    read_scope.cancel()


class _OutputCollector:
    """Collects stdout, reports stderr line by line, and enforces `max_output_bytes` on each."""

    def __init__(self, command: Command, supervisor: _Supervisor) -> None:
        self._command = command
        self._supervisor = supervisor
        self.last_stderr_line = ""
        self.overflowed_stream: str | None = None

    async def read_stdout(self, cancel_scope: trio.CancelScope) -> None:
        stdout, command_ended = self._command.stdout, self._supervisor.command_ended
        async for chunk in self._supervisor.stdout:
            stdout += chunk
            if len(stdout) > self._command.max_output_bytes:
                self.overflowed_stream = "stdout"
                cancel_scope.cancel()
            while not self._command.reserve_stdout_bytes(len(stdout)) and not command_ended.is_set():
                with trio.move_on_after(_BACKPRESSURE_POLL_INTERVAL_S):
                    await command_ended.wait()

    async def read_stderr(self, cancel_scope: trio.CancelScope) -> None:
        total_bytes, partial_line = 0, bytearray()
        async for chunk in self._supervisor.stderr:
            total_bytes += len(chunk)
            if total_bytes > self._command.max_output_bytes:
                self.overflowed_stream = "stderr"
                cancel_scope.cancel()
                return
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            del partial_line[_MAX_STDERR_LINE_BYTES:]
            for line_number, line in enumerate(lines, 1):
                await self._handle_stderr_line(line)
                if line_number % _STDERR_LINES_PER_CHECKPOINT == 0:
                    await trio.lowlevel.checkpoint()
        await self._handle_stderr_line(partial_line)

    async def _handle_stderr_line(self, line: bytearray) -> None:
        if text := line[:_MAX_STDERR_LINE_BYTES].decode(errors="replace").rstrip():
            self.last_stderr_line = text[:_MAX_LAST_STDERR_LINE_CHARS]
            await self._command.on_stderr_line(text)


async def _write_stdin(stdin: trio.abc.SendStream, text: str) -> None:
    with suppress(trio.BrokenResourceError):  # a command need not read its input
        await stdin.send_all(replace_lone_surrogates(text).encode())
    await stdin.aclose()


def _build_environment(overrides: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    # So that the command finds `feedmesh`, even if the node's virtual environment was never activated.
    inherited["PATH"] = os.pathsep.join([inherited.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    return {**inherited, **overrides}
