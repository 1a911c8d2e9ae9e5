"""The commands that list and cancel work, check a config, back up and restore, against real nodes."""

import json
import sqlite3
import stat
import zipfile
from contextlib import closing

import pytest
from click.testing import CliRunner

from feedmesh.cli import main
from tests.processes.harness import API_KEY, SHORT_FEED_TIMEOUTS, NodeProcess, wait_until

pytestmark = pytest.mark.usefixtures("empty_directory")

WORKFLOWS = {"release": {"steps": [{"userTask": "Sign {{version}}", "assignedTo": ["ops"]}]}}


def run_cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """`a` follows `b`, which follows no node."""
    directory = tmp_path_factory.mktemp("nodes")
    agents = {"echo": {"builtin": "echo"}, "slow": {"command": ["sleep", "100"], "maxConcurrent": 1}}
    workflows = WORKFLOWS | {"wait": {"steps": [{"agent": "slow", "message": "wait"}]}}
    with NodeProcess(directory, "b", agents=agents, workflows=workflows) as b:
        mesh = {"peers": [{"name": "b", "url": b.url}], "feed": SHORT_FEED_TIMEOUTS}
        with NodeProcess(directory, "a", mesh=mesh, workflows=WORKFLOWS) as a:
            a.wait_until_feed_state("b", "up")
            yield a, b


def test_approvals_are_listed_across_pages_with_title_assignee_and_input(nodes):
    a, _ = nodes
    for index in range(201):
        a.post("/workflows/release/runs", input={"version": f"1.{index}"})
    lines = run_cli("workflow", "approvals", "--node", a.url, "--limit", 1000).stdout.splitlines()
    assert len(lines) == 202
    assert ["release", "ops", "Sign", "1.0", "version=1.0"] in [line.split()[2:] for line in lines]
    assert "more than 100 match" in run_cli("workflow", "runs", "--node", a.url).stderr
    assert run_cli("workflow", "list", "--node", a.url).stdout.split()[-4:] == [
        "release",
        "201",
        "-",
        "userTask",
    ]
    assert "`status`" in run_cli("workflow", "runs", "--node", a.url, "--status", "x", status=2).stderr


def test_approval_queued_task_and_reminder_are_listed_and_canceled_on_a_peer(nodes):
    a, b = nodes

    def list_items(*arguments):
        return next(iter(json.loads(run_cli(*arguments, "--node", b.url, "--json").stdout).values()))

    b.post("/workflows/release/runs", input={"version": 1})
    b.post("/reminders", id="later", title="Later", agent="echo", due="2100-01-01")
    for _ in range(2):
        b.post("/workflows/wait/runs")
    wait_until(lambda: list_items("trace", "list", "--status", "in-flight"))
    for listing, key in (
        (("workflow", "approvals"), "taskId"),
        (("trace", "list", "--status", "queued"), "taskId"),
        (("reminder", "list", "--status", "pending"), "id"),
        (("workflow", "runs", "--status", "running"), "runId"),
    ):
        [item] = wait_until(lambda: list_items(*listing))  # noqa: B023
        assert item[key] in run_cli(*listing, "--node", b.url).stdout
        run_cli("cancel", item[key], "--peer", "b", "--node", a.url)
        assert list_items(*listing) == []


def test_trace_is_fetched_from_the_peer_that_ran_the_task(nodes):
    a, _ = nodes
    task_id = a.post("/mesh/task", peer="b", agent="echo", message="over there")["taskId"]
    for options in ((), ("--peer", "b")):
        words = run_cli("trace", "show", task_id, "--node", a.url, *options).stdout.split()
        assert (words[2:4], "there" in words) == (["peer", "b"], True)
    assert "peer b has no trace x" in run_cli("trace", "show", "x", "--node", a.url, status=1).stderr
    assert "unknown peer" in run_cli("trace", "show", "x", "--node", a.url, "--peer", "c", status=2).stderr


def test_one_way_link_is_reported_at_both_ends_until_it_works_both_ways(nodes):
    a, b = nodes
    assert "one-way link: b does not follow this node" in run_cli("mesh", "list", "--node", a.url).stderr
    result = run_cli("mesh", "list", "--node", b.url)
    assert (result.stdout, "one-way link: a follows this node" in result.stderr) == ("followed by: a\n", True)
    assert run_cli("mesh", "followers", "--node", b.url).stdout.split()[2:] == ["a", "127.0.0.1"]
    with a.http.stream("GET", f"{a.url}/events?format=envelope&origin=local"):  # as AgentX follows
        wait_until(lambda: a.get("/mesh")[0]["isFollowing"] is None)
        assert run_cli("mesh", "list", "--node", a.url).stderr == ""
    b.reload(mesh={"peers": [{"name": "alias", "url": a.url}]})
    b.wait_until_feed_state("alias", "up")
    wait_until(lambda: b.get("/mesh")[0]["isFollowing"])
    assert [run_cli("mesh", "list", "--node", node.url).stderr for node in nodes] == ["", ""]
    b.reload(mesh={"peers": []})
    wait_until(lambda: a.get("/mesh")[0]["isFollowing"] is False)


@pytest.fixture(scope="module")
def backup_path(nodes):
    _, b = nodes
    path = b.directory / "b.zip"
    run_cli("backup", path, "--config", b.directory / "feedmesh.yaml")
    return path


def test_restore_replaces_data_only_with_force_and_reports_the_lost_events(tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", API_KEY)
    with NodeProcess(tmp_path, "a", workflows=WORKFLOWS) as a:
        config = ("--config", a.directory / "feedmesh.yaml")
        run = a.post("/workflows/release/runs", input={"version": 1})
        [kept_id] = a.publish(kind="note")
        run_cli("backup", "a.zip", *config)
        assert stat.S_IMODE((tmp_path / "a.zip").stat().st_mode) == 0o600
        assert "--force" in run_cli("backup", "a.zip", *config, status=1).stderr
        a.post(f"/runs/{run['runId']}/cancel")
        a.publish(kind="note")
        assert "stop that node" in run_cli("restore", "a.zip", *config, "--force", status=1).stderr
        a.kill()  # This leaves a write-ahead log, which must not be applied to the restored database.
        wait_until(lambda: "--force" in run_cli("restore", "a.zip", *config, status=1).stderr)
        run_cli("restore", "a.zip", *config, "--force")
        assert (a.directory / "data/api-key").read_text().strip() == API_KEY
        a.start()
        assert a.get(f"/runs/{run['runId']}")["status"] == "paused"
        assert [event["id"] for event in a.get_events(kind="note")] == [kept_id]
        assert a.get("/events/history", kind="note", since=kept_id)["gap"]


def write_newer_backup(source_path, target_path):
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(target_path, "w") as target:
        with closing(sqlite3.connect(source.extract("feedmesh.db"))) as connection:
            connection.execute("PRAGMA user_version = 1000")
        target.write("feedmesh.db")
        target.writestr("manifest.json", source.read("manifest.json"))


@pytest.mark.parametrize("damage", ["truncated", "modified", "empty", "newer"])
def test_unusable_backup_changes_nothing(backup_path, tmp_path, damage):
    assert (
        "backup is of node b" in run_cli("restore", backup_path, "--name", "c", "--data-dir", "data").stderr
    )
    files_before = {path: path.read_bytes() for path in (tmp_path / "data").iterdir()}
    content, middle = backup_path.read_bytes(), backup_path.stat().st_size // 2
    damaged = {
        "truncated": content[:middle],
        "modified": content[:middle] + bytes(64) + content[middle + 64 :],
    }
    (tmp_path / "bad.zip").write_bytes(damaged.get(damage, b""))
    if damage == "newer":
        write_newer_backup(backup_path, "bad.zip")
    error = run_cli("restore", "bad.zip", "--data-dir", "data", "--force", status=1).stderr
    assert ("a newer feedmesh" if damage == "newer" else "is damaged") in error
    assert {path: path.read_bytes() for path in (tmp_path / "data").iterdir()} == files_before


def test_backup_never_writes_into_the_data_directory_or_creates_a_database(nodes, tmp_path):
    data_directory = nodes[1].directory / "data"
    arguments = ("backup", data_directory / "feedmesh.db", "--data-dir", data_directory, "--force")
    assert "outside the data directory" in run_cli(*arguments, status=1).stderr
    assert "has no feedmesh.db" in run_cli("backup", "x.zip", status=1).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("node: {name: a}", 0, "valid config for node a"),
        ("agents: {x: {command: [./absent]}}", 0, "program of agent x is missing"),
        ("agents: {x: {command: [sh], workspace: absent}}", 0, "workspace of agent x"),
        ("node:\n  nmae: a", 2, "feedmesh.yaml:2"),
        ("node: {tls: {cert: absent.pem, key: absent.key}}", 2, "absent.pem"),
        ("mesh: {ca: absent.pem}", 2, "absent.pem"),
    ],
)
def test_config_check_names_the_problem_and_writes_nothing(tmp_path, text, status, message):
    assert "has none of" in run_cli("config", "check", status=2).stderr
    (tmp_path / "feedmesh.yaml").write_text(text)
    assert message in run_cli("config", "check", status=status).output
    result = run_cli("config", "check", "feedmesh.yaml", "--json", status=status)
    assert json.loads(result.stdout)["ok"] == (status == 0)
    assert [path.name for path in tmp_path.iterdir()] == ["feedmesh.yaml"]
