"""Scenarios on real processes. The benchmark `sim_real_parity` does the same for every bundled scenario."""

import os
import resource
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import psutil
import pytest
import trio
import trio.testing

from benchmarks.sim_real_parity import summarize_result
from feedmesh.sim.real.idle_detection import IdleStatus
from feedmesh.sim.real.node import _serve_idle_status
from feedmesh.sim.real.plan import apply_subject_file
from feedmesh.sim.real.process import Process
from feedmesh.sim.real.run import run_attempt, run_real
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import ScenarioError, load_scenario
from feedmesh.sim.trace import records

REMINDER = {"id": "1", "title": "a reminder", "agent": "coder", "due": "2030-01-01T00:00:00Z"}


@pytest.fixture
def exit_codes(monkeypatch, tmp_path):
    """Yield the exit code of each process. On teardown, assert that the temporary directory is empty."""
    codes_by_process, wait_or_kill = {}, Process.wait_or_kill

    async def record_exit_code(process, *arguments):
        await wait_or_kill(process, *arguments)
        codes_by_process[process] = process.child.returncode

    (temp_directory := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(Process, "wait_or_kill", record_exit_code)
    monkeypatch.setattr("tempfile.tempdir", str(temp_directory))
    yield codes_by_process.values()
    assert not list(temp_directory.iterdir())


@pytest.mark.parametrize(("name", "kill_count"), [("follower-crash", 1), ("fault-07-catch-up-404", 0)])
def test_bundled_scenario_has_same_result_simulated_and_real(exit_codes, name, kill_count):
    real = run_real(load_scenario(name))
    real.raise_for_failure()
    assert summarize_result(real) == summarize_result(simulate(name))
    assert sorted(exit_codes) == [-signal.SIGKILL] * kill_count + [0] * len(real.executed_scenario.nodes)


def test_pause_skew_disk_fault_and_restore_work_on_real_processes(exit_codes):
    received = {"node": "a", "from": "b", "kind": "status"}
    steps = [
        {"backup": "a"},
        {"pause": {"node": "a", "duration": "20s", "background": True}},
        {"wait": "1s"},
        {"skew": {"node": "b", "by": "-2d"}},
        {"publish": "b"},
        {"expect": received | {"count": 0, "for": "15s"}},
        {"expect": received | {"count": 1, "within": "10s"}},
        {"diskFault": {"node": "a", "full": True}},
        {"request": {"node": "a", "path": "/reminders", "body": REMINDER, "status": 503}},
        {"heal": "all"},
        {"restore": "a"},
        {"expect": received | {"count": 2, "within": "10s"}},
    ]
    nodes = {"a": {"agents": {"coder": {}}}, "b": {}}
    result = run_real(load_scenario({"nodes": nodes, "steps": steps}))
    result.raise_for_failure()
    assert (datetime.now(UTC) - datetime.fromisoformat(result.events("b", kind="status")[0].at)).days in (
        1,
        2,
    )
    assert list(exit_codes) == [0, 0, 0]


def test_stop_exits_0_reload_applies_and_each_version_requires_token_from_remote_clients(
    exit_codes, tmp_path
):
    configured_data_directory = tmp_path / "elsewhere"
    requests = [
        {"request": {"node": "a", "path": "/events/recent"}},
        {"request": {"node": "a", "from": "outside", "path": "/events/recent", "status": 401}},
        {"request": {"node": "a", "from": "outside", "path": "/events/recent", "token": "mesh"}},
    ]
    steps = [
        {"configure": {"node": "a", "set": {"agents": {"coder": {"takes": "10m"}}}}},
        {"send": {"node": "a", "agent": "coder"}},
        {"expect": {"node": "a", "type": "task:completed", "count": 0, "for": "9m"}},
        {"expect": {"node": "a", "type": "task:completed", "within": "2m"}},
        *requests,
        {"upgrade": {"node": "a", "to": "agentx-0.55"}},
        *requests,
    ]
    nodes = {"a": {"node": {"dataDir": str(configured_data_directory)}}}
    run_real(load_scenario({"nodes": nodes, "steps": steps})).raise_for_failure()
    assert list(exit_codes) == [0, 0]
    assert not configured_data_directory.exists()


# Like AgentX, this node listens only after it has probed its peers.
PROBE_THEN_LISTEN = """
import json, os, sys, urllib.request

opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
for peer in json.load(open(sys.argv[1]))["mesh"]["peers"]:
    assert json.load(opener.open(peer["url"] + "/.well-known/agent-card.json"))["name"] == peer["name"]
os.execv(sys.executable, [sys.executable, "-m", "feedmesh", "serve", "--config", sys.argv[1]])
"""


def test_command_node_is_checked_from_its_envelope_stream(exit_codes, tmp_path):
    file = tmp_path / "port.yaml"
    (script := tmp_path / "port.py").write_text(PROBE_THEN_LISTEN)
    file.write_text(f'command: [{sys.executable!r}, "{script}", "{{config}}"]')
    # With a command node the clock runs fast, so `answerTimeout` is 30 to allow several real seconds.
    feed = {"heartbeat": 2, "idleTimeout": 6, "backoffMax": 2, "answerTimeout": 30}
    scenario = {
        "defaults": {"mesh": {"feed": feed}},
        "nodes": {
            "a": {"events": {"history": {"retention": "1d"}}},
            "b": {"version": "agentx-0.55", "peers": []},
        },
        "steps": [
            {"publish": {"node": "all", "count": 2}},
            {"expect": {"node": "a", "kind": "status", "count": 4, "within": "60s"}},
            {"expect": {"node": "a", "log": "listening on", "within": "60s"}},
            {"expect": {"node": "a", "summary": "never published"}},
            {"restart": "a"},  # Its history reloads the ring, and those events are not repeats.
        ],
    }
    result = run_attempt(
        apply_subject_file(load_scenario(scenario), file), frozenset(), speed=10, max_lag_s=2
    )
    booted = {r.node: r.version for r in result.trace if isinstance(r, records.Booted)}
    assert booted == {"a": "command", "b": "agentx-0.55"}
    assert summarize_result(result) == {
        "passed": False,
        "violations": set(),
        "skipped checks": set(),
        "checked nodes": {"a"},
        "failed steps": {(3,)},
    }


@pytest.mark.parametrize(
    ("command", "error"),
    [
        (["no-such-program"], "did not start: cannot run no-such-program: No such file"),
        (["sh", "-c", "echo bad config >&2; exit 3"], "did not start: .* status 3: bad config"),
    ],
)
def test_a_command_that_does_not_start_ends_the_run_with_its_reason(exit_codes, command, error):
    scenario = load_scenario({"nodes": {"a": {"command": command}}, "steps": [{"wait": "1d"}]})
    with pytest.raises(ScenarioError, match=error):
        run_real(scenario, allow_commands=True)


def test_os_error_during_setup_raises_scenario_error(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(ScenarioError, match=r"cannot run on this machine: .*No such file"):
        run_real(load_scenario({"nodes": ["a"]}))


def test_run_raises_file_descriptor_limit_and_ctrl_c_leaves_no_process_or_file(tmp_path):
    def prepare_child():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
        resource.setrlimit(resource.RLIMIT_NOFILE, (12, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    (temp_directory := tmp_path / "tmp").mkdir()
    (file := tmp_path / "long.yaml").write_text("nodes: [a]\nsteps: [wait: 1d]")
    with subprocess.Popen(
        [sys.executable, "-m", "feedmesh", "sim", "run", "--real", "--speed", "1", file],
        env=os.environ | {"TMPDIR": str(temp_directory)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=prepare_child,
    ) as runner:
        while runner.poll() is None and not any(
            j.stat().st_size > 200 for j in temp_directory.glob("*/*/journal")
        ):
            time.sleep(0.02)
        processes = psutil.Process(runner.pid).children(recursive=True)
        os.killpg(runner.pid, signal.SIGINT)
        assert runner.stderr.read().strip() == "Aborted!"
    assert len(processes) >= 2  # the node, and its database
    assert not [process for process in processes if process.is_running()]
    assert not list(temp_directory.iterdir())


async def test_node_with_a_running_thread_lets_no_time_be_skipped(nursery):
    runner, node_end = trio.testing.memory_stream_pair()
    nursery.start_soon(_serve_idle_status, node_end, SimpleNamespace(pending_call_count=0))

    async def poll_next_deadline():
        await runner.send_all(b".")
        return IdleStatus.from_bytes(await runner.receive_some()).next_deadline

    async with trio.to_thread.current_default_thread_limiter():
        assert await poll_next_deadline() == 0
    assert await poll_next_deadline() > trio.current_time()
