"""Starting, reloading and stopping `feedmesh serve`, and how it fails."""

import json
import os
import resource
import signal
import socket
import sqlite3
import stat
from contextlib import closing, suppress

import httpx
import psutil
import pytest
from click.testing import CliRunner

from feedmesh.cli import main
from feedmesh.sim.trace import decode_jsonl
from tests.processes.harness import API_KEY, NodeProcess, get_child_process, has_exited, wait_until


@pytest.fixture(autouse=True)
def _restore_signal_handlers():
    """`serve` replaces the signal handlers of its process, which for some tests is pytest's."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    yield
    for number, handler in handlers.items():
        if signal.getsignal(number) != handler:
            signal.signal(number, handler)


@pytest.fixture
def run_failing_serve(tmp_path, monkeypatch):
    """Return a function that runs `serve` in-process and returns its exit code and its one error line."""
    monkeypatch.chdir(tmp_path)

    def serve(*args):
        result = CliRunner().invoke(main, ["serve", "--bind", "127.0.0.1:0", *args], catch_exceptions=False)
        [line] = result.stderr.splitlines()
        assert not result.stdout
        return result.exit_code, line.removeprefix("Error: ")

    return serve


def test_port_in_use_reports_one_line_error(run_failing_serve):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        bind = f"127.0.0.1:{listener.getsockname()[1]}"
        assert run_failing_serve("--bind", bind) == (1, f"cannot listen on {bind}: address already in use")


def test_invalid_config_reports_one_line_error_and_exits_2(run_failing_serve, tmp_path):
    (tmp_path / "feedmesh.yaml").write_text("events:\n  ringsize: 5")
    assert run_failing_serve() == (
        2,
        "feedmesh.yaml:2: events: unknown key `ringsize`; did you mean `ringSize`?",
    )


@pytest.mark.parametrize(
    "section", [{"node": {"tls": {"cert": "no.pem", "key": "k"}}}, {"mesh": {"ca": "no.pem"}}]
)
def test_missing_certificate_reports_one_line_error(run_failing_serve, tmp_path, section):
    (tmp_path / "feedmesh.json").write_text(json.dumps(section))
    assert "no.pem" in run_failing_serve()[1]


def test_database_from_newer_version_reports_one_line_error_and_is_not_modified(run_failing_serve, tmp_path):
    with closing(sqlite3.connect(tmp_path / "feedmesh.db")) as database:
        database.execute("PRAGMA user_version = 999")
        status, line = run_failing_serve("--data-dir", ".")
        assert (status, "written by a newer feedmesh" in line) == (1, True)
        assert database.execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,)


def test_invalid_database_file_or_data_directory_reports_one_line_error(run_failing_serve, tmp_path):
    (tmp_path / "feedmesh.db").write_text("some notes\n" * 100)
    assert run_failing_serve("--data-dir", ".")[1].endswith("feedmesh.db: file is not a database")
    assert run_failing_serve("--data-dir", "feedmesh.db")[1].endswith("it is not a directory")


def test_read_only_data_directory_reports_one_line_error(run_failing_serve, tmp_path):
    (tmp_path / "locked").mkdir(mode=0o500)
    # Root ignores a directory's mode, but even root cannot create files in /proc.
    directory = "/proc/self" if os.geteuid() == 0 else str(tmp_path / "locked")
    status, line = run_failing_serve("--data-dir", directory)
    assert (status, line.startswith(f"cannot use the data directory {directory}: ")) == (1, True)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with NodeProcess(tmp_path_factory.mktemp("serve"), "a") as node:
        assert node.url.startswith("http://127.0.0.1:")
        yield node


def test_second_node_on_same_data_directory_fails_and_first_keeps_running(node, run_failing_serve):
    status, line = run_failing_serve("--data-dir", str(node.directory / "data"))
    assert (status, "is in use by another node" in line) == (1, True)
    assert node.publish()


def test_data_directory_is_accessible_only_to_owner(node):
    directory = node.directory / "data"
    assert {stat.S_IMODE(path.stat().st_mode) for path in [directory, *directory.iterdir()]} == {0o700, 0o600}


def test_sighup_applies_valid_config_and_rejects_invalid_config(node):
    node.configure(events={"ringSize": 3})
    node.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "settings reloaded" in node.log)
    (node.directory / "feedmesh.yaml").write_text('events: {ringSize: 9}\n"\\e[2J": 1')
    node.process.send_signal(signal.SIGHUP)
    wait_until(
        lambda: "reload rejected, keeping the current settings: feedmesh.yaml:2: unknown key" in node.log
    )
    node.publish(10)
    assert len(node.get_events()) == 3
    assert "\x1b" not in node.log


def test_journal_survives_sigkill_and_parses_as_trace(tmp_path):
    with NodeProcess(tmp_path, "a", args=["--journal", "journal"]) as a:
        a.reload()
        [published] = a.publish()
        writer = get_child_process(a.process.pid, "writer")
        a.kill()
        trace = decode_jsonl((a.directory / "journal").read_bytes().splitlines())
        assert type(trace[0]).__name__ == "Booted"
        assert "settings reloaded" in [getattr(record, "line", None) for record in trace]
        assert published in [event.id for record in trace for event in getattr(record, "events", ())]
        wait_until(lambda: has_exited(writer))


def test_writer_process_is_restarted_when_it_dies(tmp_path):
    with NodeProcess(tmp_path, "a", agents={"echo": {"builtin": "echo"}}) as a:
        a.publish()
        get_child_process(a.process.pid, "writer").kill()
        assert a.post("/task", agent="echo", message="stored")["content"] == "stored"
        wait_until(lambda: "restarted the database's writer process, which exited with status -9" in a.log)


FAILING_RING_SCRIPT = """
from feedmesh.actors.ring import Ring
from feedmesh.cli import main

original = Ring.append_events
Ring.append_events = lambda ring, batch: 1 / 0 if batch[-1].kind == "poison" else original(ring, batch)
main()
"""


def test_node_exits_with_error_when_actor_fails(tmp_path):
    with NodeProcess(tmp_path, "a", program=["-c", FAILING_RING_SCRIPT]) as a:
        assert a.publish()
        with suppress(httpx.TransportError):
            a.publish(kind="poison")
        assert a.process.wait(30) == 1
        assert "the node has stopped, because one of its actors failed: ZeroDivisionError" in a.log


def test_full_disk_rejects_writes_keeps_acknowledged_writes_and_does_not_stop_feed(tmp_path):
    with NodeProcess(tmp_path, "a") as a:
        a.http.headers["authorization"] = f"Bearer {API_KEY}"
        a.publish()
        writer = get_child_process(a.process.pid, "writer")
        # SQLite treats a file size limit as a full disk.
        writer.rlimit(psutil.RLIMIT_FSIZE, (1_000_000, resource.RLIM_INFINITY))
        event = {"category": "tool", "event": "tool.end", "source": "api", "data": {"x": "x" * 100_000}}
        statuses = [a.request("POST", "/api/events", json=event).status_code for _ in range(15)]
        assert set(statuses) == {201, 503}
        assert a.publish()
        writer.rlimit(psutil.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        a.post("/api/events", **event)
        a.kill()
        a.start()
        assert len(a.get("/api/events", category="tool")["events"]) == statuses.count(201) + 1


def test_node_survives_other_signals_invalid_targets_and_a_blocked_reload(tmp_path):
    with NodeProcess(tmp_path, "a") as a:
        for target in (b"?a", b"http://[/", b"*"):
            with socket.create_connection(("127.0.0.1", a.port)) as connection:
                connection.sendall(b"GET %s HTTP/1.1\r\nHost: x\r\n\r\n" % target)
                assert connection.recv(1024).startswith(b"HTTP/1.1 400")
        os.mkfifo(a.directory / ".env")
        for signal_number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM):
            a.process.send_signal(signal_number)
        assert a.publish()
        assert a.get("/health")["status"] == "ok"
        assert a.stop() == 0
        assert "Traceback" not in a.log


def test_renamed_node_logs_its_previous_data_directory(tmp_path):
    previous_directory = tmp_path / "new/.feedmesh/old"
    previous_directory.mkdir(parents=True)
    (previous_directory / "feedmesh.db").touch()
    with NodeProcess(tmp_path, "new", node={"dataDir": None}) as node:
        wait_until(lambda: f"set node.dataDir to its previous directory: {previous_directory}" in node.log)
