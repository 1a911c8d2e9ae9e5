"""The audit log in real processes: SIGKILL, a full disk, a blocked query, and the CLI."""

import json
import random
import resource
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import count

import httpx
import psutil
import pytest
from click.testing import CliRunner

from feedmesh.cli.audit import command
from tests.processes.harness import (
    API_KEY,
    SHORT_FEED_TIMEOUTS,
    TOKEN,
    NodeProcess,
    get_child_process,
    wait_until,
)

API_KEY_HEADERS = {"authorization": f"Bearer {API_KEY}"}
EVENT = {"category": "skill", "event": "skill.invoke", "source": "cli"}


def build_batch(task_id, size, **fields):
    return {"events": [EVENT | {"taskId": task_id, "numericValue": n, **fields} for n in range(size)]}


def list_all_events(node):
    """Return the audit events that the tests wrote, oldest first."""
    events, before = [], ""
    while page := node.get("/api/events", source="cli", limit=1000, before=before)["events"]:
        events += page
        before = page[-1]["id"]
    return events[::-1]


def count_events(node, **query):
    return sum(entry["count"] for entry in node.get("/api/events/counts", source="cli", **query)["counts"])


def add_api_key(node):
    node.http.headers.update(API_KEY_HEADERS)
    return node


@pytest.fixture(scope="module")
def node_pair(tmp_path_factory):
    """b follows a."""
    directory = tmp_path_factory.mktemp("audit")
    with (
        NodeProcess(directory, "a", mesh={"feed": SHORT_FEED_TIMEOUTS}) as a,
        NodeProcess(
            directory, "b", mesh={"peers": [{"name": "a", "url": a.url}], "feed": SHORT_FEED_TIMEOUTS}
        ) as b,
    ):
        b.wait_until_feed_state("a", "up")
        yield add_api_key(a), b


@pytest.mark.timeout(300)
def test_after_twenty_kills_every_acknowledged_event_is_stored_once_and_no_batch_is_partial(tmp_path):
    rng, numbers = random.Random(1), count()
    sent, acknowledged = {}, []

    def write_until_killed(node, size, has_written):
        with suppress(httpx.TransportError):
            while True:
                task_id = f"batch-{next(numbers)}"
                sent[task_id] = size
                body = build_batch(task_id, size, agentId="x")
                path, body = ("/batch", body) if size > 1 else ("", body["events"][0])
                if node.request("POST", f"/api/events{path}", json=body).status_code == 201:
                    acknowledged.append(task_id)
                    has_written.set()

    with NodeProcess(tmp_path, "a") as a, ThreadPoolExecutor(3) as pool:
        for round_ in range(20):
            assert add_api_key(a).url
            database_writer = get_child_process(a.process.pid, "writer")
            has_written = threading.Event()
            writers = [pool.submit(write_until_killed, a, size, has_written) for size in (1, 20, 500)]
            assert has_written.wait(30)
            time.sleep(rng.uniform(0, 0.05))
            if round_ % 2:  # Also kill the database writer, possibly during a commit.
                database_writer.kill()
            a.kill()
            for writer in writers:
                writer.result()
            a.start()

        events = list_all_events(a)
        stored = {}
        for event in events:
            stored.setdefault(event["taskId"], []).append(event["numericValue"])
        assert set(acknowledged) <= set(stored)
        assert stored == {task_id: list(range(sent[task_id])) for task_id in stored}
        assert (
            len({event["id"] for event in events})
            == count_events(a)
            == count_events(a, agentId="x")
            == len(events)
        )


def test_full_disk_rejects_writes_while_reads_and_feed_continue(node_pair):
    a, b = node_pair
    writer, statuses = get_child_process(a.process.pid, "writer"), {}
    # SQLite treats a file size limit as a full disk.
    writer.rlimit(psutil.RLIMIT_FSIZE, (3_000_000, resource.RLIM_INFINITY))
    try:
        for number in range(10):
            body = build_batch(f"disk-{number}", 50, agentId="filler", data={"text": "x" * 10_000})
            response = a.request("POST", "/api/events/batch", json=body)
            statuses[f"disk-{number}"] = response.status_code
        assert set(statuses.values()) == {201, 503}
        assert response.json()["error"].startswith("the store failed: ")
        [last] = a.publish()
        wait_until(lambda: last in [event["id"] for event in b.get_events(kind="status")])
        persisted = {task_id: 50 for task_id, status in statuses.items() if status == 201}
        assert Counter(e["taskId"] for e in list_all_events(a) if e.get("agentId") == "filler") == persisted
        assert len(b.get_events(agent="filler")) == count_events(a, agentId="filler") == 50 * len(persisted)
    finally:
        writer.rlimit(psutil.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    a.post("/api/events/batch", **build_batch("after-disk-full", 2))
    assert count_events(a, taskId="after-disk-full") == 2


def test_blocked_query_does_not_delay_writes_heartbeats_or_other_queries(node_pair):
    a, _ = node_pair
    count_events(a)
    readers = [child for child in psutil.Process(a.process.pid).children() if "reader" in child.cmdline()]
    with ThreadPoolExecutor(len(readers) + 1) as pool:
        for reader in readers:
            reader.suspend()
        try:
            # The last query finds every reader process busy, so the node starts a new one.
            _, blocked = wait(
                [pool.submit(count_events, a) for _ in range(len(readers) + 1)], 30, FIRST_COMPLETED
            )
            assert len(blocked) == len(readers) > 0
            with a.http.stream("GET", f"{a.url}/events?format=envelope&kind=none") as stream:
                heartbeats = (line for line in stream.iter_lines() if line.startswith(":"))
                for _ in range(3):
                    a.post("/api/events/batch", **build_batch("meanwhile", 10))
                    next(heartbeats)
            assert count_events(a, taskId="meanwhile") == 30
            assert not any(query.done() for query in blocked)
        finally:
            for reader in readers:
                reader.resume()
        for query in blocked:
            query.result()


def run_audit_command(node, *arguments, **environment):
    return CliRunner().invoke(
        command, [*arguments, "--node", node.url], env={"API_KEY": API_KEY} | environment
    )


def test_the_commands_list_count_filter_and_page(node_pair):
    a, _ = node_pair
    deep = json.loads('{"a":' * 62 + "{}" + "}" * 62)
    a.post("/api/events", **EVENT, taskId="shown", data=deep)
    a.post(
        "/api/events/batch",
        **build_batch("shown", 2, agentId="\x1b[2J", event="api.error", data={"n": 2**70}),
    )
    newest, *older = a.get("/api/events", taskId="shown")["events"]

    page = run_audit_command(a, "list", "--task", "shown", "--since", "10m", "--limit", "1")
    header, row = page.stdout.splitlines()
    assert header.split() == ["TIME", "EVENT", "STATUS", "AGENT", "TASK", "ID", "DATA"]
    assert row.split() == [
        *(newest["createdAt"], "api.error", "ok", "\\x1b[2J", "shown", newest["id"], f'{{"n":{2**70}}}')
    ]
    assert page.stderr.split()[-2:] == ["--before", newest["id"]]
    rest = run_audit_command(a, "list", "--task", "shown", "--before", newest["id"], "--json")
    assert json.loads(rest.stdout) == {"events": older}

    table = run_audit_command(a, "counts", "--task", "shown")
    assert table.stdout.split() == ["EVENT", "COUNT", "api.error", "2", "skill.invoke", "1"]
    empty_result = run_audit_command(a, "counts", "--task", "shown", "--until", "1h")
    assert (empty_result.exit_code, empty_result.stdout, empty_result.stderr) == (
        0,
        "",
        "no audit events match\n",
    )
    assert json.loads(run_audit_command(a, "counts", "--agent", "nobody", "--json").stdout) == {"counts": []}


def test_commands_discover_api_key_and_report_invalid_options(node_pair, tmp_path, monkeypatch):
    a, _ = node_pair
    monkeypatch.chdir(tmp_path)
    missing_key = run_audit_command(a, "counts", API_KEY=None, MESH_TOKEN=TOKEN)
    assert (missing_key.exit_code, "requires an API key" in missing_key.stderr) == (1, True)
    wrong_key = run_audit_command(a, "counts", "--api-key", "wrong")
    assert (wrong_key.exit_code, "rejected the API key" in wrong_key.stderr) == (1, True)
    for option in "--api-key", "--token":
        assert run_audit_command(a, "counts", option, API_KEY, API_KEY=None).exit_code == 0
    (tmp_path / "feedmesh.yaml").write_text(f"node: {{dataDir: ., bind: '127.0.0.1:{a.port}'}}")
    (tmp_path / "api-key").write_text(API_KEY)
    assert run_audit_command(a, "counts", API_KEY=None).exit_code == 0
    for option, hint in (
        ("--since", "2026-09-27T09:00:00Z"),
        ("--event", "tool.start"),
        ("--before", "no event"),
    ):
        invalid = run_audit_command(a, "list", option, "nope")
        assert (invalid.exit_code, hint in invalid.stderr) == (2, True)
