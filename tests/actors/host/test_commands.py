"""Tests of `run_command`: input and output, the environment, failures and process group cleanup."""

import errno
import os
import signal
from contextlib import suppress

import psutil
import pytest
import trio

from feedmesh.actors.host import fork_server
from feedmesh.actors.host.commands import run_command
from feedmesh.actors.runtime import Command, CommandError, ResourceShortageError
from tests.processes.harness import has_exited, wait_until


async def run_test_command(argv, stdin="", env=None, directory=None, steps=None):
    async def on_line(line):
        if steps is not None:
            steps.append(line)

    argv = ["sh", "-c", argv] if isinstance(argv, str) else argv
    async with fork_server.ForkServer() as server:
        return await run_command(server, Command(argv, directory, env or {}, stdin, 1_000_000, on_line))


def wait_until_exited(pid):
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        wait_until(lambda: has_exited(process))


async def test_command_reads_stdin_returns_stdout_and_reports_stderr_lines_as_steps():
    steps = []
    message = "é$(x)\n" * 100_000
    assert await run_test_command(r"printf 'one\r\n\n\377two' >&2; cat", message, steps=steps) == message
    assert steps == ["one", "\ufffdtwo"]


async def test_a_command_need_not_read_its_input():
    assert await run_test_command(["echo", "$HOME; hi"], "x" * 900_000) == "$HOME; hi\n"


async def test_command_gets_its_directory_and_variables_but_not_node_secrets(monkeypatch, tmp_path):
    monkeypatch.setenv("MESH_TOKEN", "secret")
    output = await run_test_command(
        'echo "$MESH_TOKEN|$OWN|$(pwd)"', env={"OWN": "mine"}, directory=str(tmp_path)
    )
    assert output == f"|mine|{tmp_path}\n"


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["no-such-program"], "could not start: no-such-program: No such file"),
        (["echo", "\0"], "could not start"),
        ("echo why >&2; exit 3", "exited with status 3: why"),
        ("kill -9 $$", "was killed by signal 9"),
        ("yes", "limit of 1000000 bytes to stdout"),
        ("cat /dev/zero >&2", "limit of 1000000 bytes to stderr"),
    ],
)
async def test_failed_command_error_names_the_cause(argv, message):
    with pytest.raises(CommandError, match=message):
        await run_test_command(argv)


async def test_background_processes_are_killed_when_command_exits():
    wait_until_exited(int(await run_test_command("sleep 100 & echo $!")))


async def test_cancellation_kills_process_group_that_ignores_sigterm():
    steps = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(
            lambda: run_test_command("trap '' TERM; sleep 100 & echo $! $$ >&2; wait", steps=steps)
        )
        while not steps:  # noqa: ASYNC110
            await trio.sleep(0.01)
        nursery.cancel_scope.cancel()
    for pid in steps[0].split():
        wait_until_exited(int(pid))


async def test_child_output_written_just_after_exit_is_captured():
    assert await run_test_command("(sleep 0.05; echo late) & echo early") == "early\nlate\n"


async def test_daemon_in_another_session_is_killed_and_reaped():
    assert not psutil.pid_exists(int(await run_test_command("trap '' TERM; setsid sleep 100 & echo $!")))


async def test_descendant_in_another_session_gets_sigterm_and_grace_period(tmp_path):
    steps = []
    script = """setsid sh -c 'trap "sleep 0.02; touch cleaned; exit" TERM; sleep 100 & echo ready >&2; wait' & wait"""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: run_test_command(script, directory=str(tmp_path), steps=steps))
        while not steps:  # noqa: ASYNC110
            await trio.sleep(0.01)
        nursery.cancel_scope.cancel()
    assert (tmp_path / "cleaned").exists()


async def test_command_runs_in_new_session_with_default_signal_handling():
    session_id = await run_test_command("cut -d' ' -f6 /proc/$$/stat")
    assert int(session_id) != os.getsid(0)
    masks = await run_test_command(["sed", "-nE", r"s/^Sig(Blk|Ign):\s*//p", "/proc/self/status"])
    valid_mask = sum(1 << (number - 1) for number in signal.valid_signals())  # glibc reserves two others
    assert [int(mask, 16) & valid_mask for mask in masks.split()] == [0, 0]


async def test_command_inherits_only_its_three_pipes():
    assert (await run_test_command("ls /proc/$$/fd")).split() == ["0", "1", "2"]


async def test_command_that_kills_its_supervisor_is_killed():
    steps = []
    with pytest.raises(CommandError, match="was killed by signal 9"):
        await run_test_command("echo $$ >&2; kill -9 $PPID; exec sleep 100", steps=steps)
    wait_until_exited(int(steps[0]))


async def test_fork_server_is_reused_and_restarted_after_it_dies():
    async def get_server_pid():
        argv = ["sh", "-c", "cut -d' ' -f4 /proc/$PPID/stat"]
        return int(await run_command(server, Command(argv, None, {}, "", 100, None)))

    async with fork_server.ForkServer() as server:
        pid = await get_server_pid()
        assert await get_server_pid() == pid
        os.kill(pid, signal.SIGKILL)
        wait_until_exited(pid)
        assert await get_server_pid() != pid


async def test_missing_directory_is_named():
    with pytest.raises(CommandError, match="could not start: /no/such/directory: No such file"):
        await run_test_command("true", directory="/no/such/directory")


@pytest.mark.parametrize("error_number", [errno.EMFILE, errno.ENOMEM, errno.EAGAIN])
async def test_spawn_failure_from_resource_shortage_is_retryable(monkeypatch, error_number):
    def raise_os_error(*_, **__):
        raise OSError(error_number, "")

    monkeypatch.setattr(fork_server, "spawn_process", raise_os_error)
    with pytest.raises(ResourceShortageError):
        await run_test_command("true")
