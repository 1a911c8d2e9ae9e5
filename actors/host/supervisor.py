"""A supervisor is the parent process of one agent command. It ends and reaps all of the command's descendants.

`fork_server.py` runs this file once, as a script, with the number of a socket as its argument. For each
command the socket brings four descriptors: stdin, stdout, stderr and a control socket. The script then forks
a supervisor, which costs a tenth of a new interpreter. That reads `(argv, directory, env, grace_s)` from the
control socket, and writes back these lines:

    starting PID      the supervisor's process id, which is also the id of the command's session and group
    error ERRNO       the command could not be started; `chdir ERRNO` if its directory is the cause
    exit STATUS       the command has exited; STATUS is negative for a signal

It terminates the descendants when the node closes the control socket. The kernel does that even after a
`kill -9` of the node. On Linux a supervisor is a subreaper: orphans become its children, so none can escape
by `setsid`. Elsewhere it reaches only its process group.

A fork's cost grows with the process's memory, so the script imports few modules, and none from feedmesh.
"""

# ruff: noqa: PTH123, PTH208 (pathlib would enlarge the process)

import ctypes
import marshal
import os
import select
import signal
import socket
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_CATCHABLE_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_LIBC = ctypes.CDLL(None)


def serve_forks(server_socket: socket.socket) -> None:
    """Fork a supervisor for each message on `server_socket`, until the node closes it."""
    # A command shares its supervisor's process group, so signals to the group must not end the supervisor.
    signal.pthread_sigmask(signal.SIG_SETMASK, _CATCHABLE_SIGNALS - {signal.SIGCHLD})
    signal.signal(signal.SIGCHLD, lambda *_: _reap_supervisors())
    _become_subreaper()  # for the descendants of a supervisor that is killed
    while descriptors := socket.recv_fds(server_socket, 1, 4)[1]:
        try:
            if not os.fork():
                try:
                    server_socket.close()
                    _supervise_command(descriptors)
                finally:
                    os._exit(1)
        except OSError as error:
            _send_report(descriptors[-1], "error", error.errno)
        for descriptor in descriptors:
            os.close(descriptor)


def _reap_supervisors() -> None:
    """Reap the children that have exited. A supervisor that was killed leaves its group, so kill that first."""
    try:
        while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            _send_signal(-child.si_pid, signal.SIGKILL)
            os.waitpid(child.si_pid, 0)
    except ChildProcessError:
        return


def _become_subreaper() -> None:
    if sys.platform == "linux":
        _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def _supervise_command(descriptors: list[int]) -> None:
    *stdio_fds, control_fd = descriptors
    os.setsid()  # With no controlling terminal, a password prompt cannot stop the command.
    _become_subreaper()
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    child_exit_fd, wakeup_fd = os.pipe()
    os.set_blocking(wakeup_fd, False)
    signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    with open(control_fd, "rb", closefd=False) as control_file:
        argv, directory, env, grace_s = marshal.load(control_file)
    _send_report(control_fd, "starting", os.getpid())
    report_name = "chdir"
    try:
        os.chdir(directory or ".")
        report_name = "error"
        os.putenv(b"PATH", env[b"PATH"])  # `posix_spawnp` searches this process's PATH
        command_pid = os.posix_spawnp(
            argv[0],
            argv,
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(stdio_fds)],
            setsigmask=(),
            setsigdef=_CATCHABLE_SIGNALS,
        )
    except OSError as error:
        _send_report(control_fd, report_name, error.errno)
        return
    for descriptor in stdio_fds:  # so that the node reads EOF once the command has closed its pipes
        os.close(descriptor)

    def reap_children() -> bool:
        """Reap the children that have exited, and return whether any remain."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == command_pid:
                    _send_report(control_fd, "exit", os.waitstatus_to_exitcode(child[1]))
        except ChildProcessError:
            return False
        return True

    poller = select.poll()
    poller.register(control_fd, select.POLLIN)
    poller.register(child_exit_fd, select.POLLIN)
    while control_fd not in dict(poller.poll()):
        os.read(child_exit_fd, 4096)
        reap_children()

    os.killpg(0, signal.SIGTERM)
    if reap_children():
        for pid, group_id in _list_descendants():
            if group_id != os.getpid():
                _send_signal(pid, signal.SIGTERM)
    kill_time = time.monotonic() + grace_s
    # The loop is bounded because a process of another user, started by `sudo`, cannot be killed.
    while reap_children() and time.monotonic() < kill_time + grace_s:
        if time.monotonic() >= kill_time:
            if sys.platform != "linux":
                break
            for pid, _ in _list_descendants():
                _send_signal(pid, signal.SIGKILL)
        time.sleep(0.005)
    os.killpg(0, signal.SIGKILL)


def _list_descendants() -> list[tuple[int, int]]:
    """Return the process id and the process group id of each descendant. Empty except on Linux."""
    children_by_parent: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat_file:
                _, parent_pid, group_id, *_ = stat_file.read().rpartition(b")")[2].split()
        except OSError, ValueError:  # The process has exited.
            continue
        children_by_parent.setdefault(int(parent_pid), []).append((int(name), int(group_id)))
    descendants = children_by_parent.pop(os.getpid(), [])
    for pid, _ in descendants:
        descendants += children_by_parent.pop(pid, [])
    return descendants


def _send_signal(pid: int, signal_number: int) -> None:
    try:
        os.kill(pid, signal_number)
    except ProcessLookupError, PermissionError:
        return


def _send_report(control_fd: int, name: str, value: int | None) -> None:
    try:
        os.write(control_fd, f"{name} {value}\n".encode())
    except ConnectionError:  # The node has been killed.
        return


if __name__ == "__main__":
    serve_forks(socket.socket(fileno=int(sys.argv[1])))
