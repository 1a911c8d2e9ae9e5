"""Runs and reminders that release 0.1.0 stored."""

from pathlib import Path

import trio

from feedmesh.actors.store.migrations import MIGRATIONS
from tests.actors.cluster import NodeFixture

STORED_ROWS = Path(__file__).with_name("runs-0.1.0.sql").read_text()


async def test_runs_of_schema_version_1_finish(cluster, clock):
    echo = {"builtin": "echo"}
    await cluster.start_node("b", agents={"x": echo})
    peers = [{"name": "b", "url": cluster.network.get_url("b")}]
    a = NodeFixture(cluster, "a", {"agents": {"x": echo, "echo": echo}, "mesh": {"peers": peers}}, {})
    await a.disk.migrate(MIGRATIONS[:1])
    a.disk.connection.executescript(STORED_ROWS)
    await a.start()
    [user_task] = (await a.get("/user-tasks")).json["userTasks"]
    assert user_task["title"] == "Sign off"
    assert (await a.post(f"/user-tasks/{user_task['taskId']}/submit", by="ops")).status == 200
    assert (await a.post("/api/workflows/signal/go")).json["resumed"] == 1
    await trio.sleep(7200)
    assert [run["status"] for run in (await a.get("/runs")).json["runs"]] == ["completed"] * 4
    outputs = {trace["finalResponse"] for trace in (await a.get("/traces", status="ok")).json["traces"]}
    assert outputs == {"Ship 1.4", "build", "Renew"}
