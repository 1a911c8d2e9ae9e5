"""A damaged row affects only its own item: the node starts, serves and does new work."""

import pytest
import trio

from tests.actors.cluster import API_KEY

AUDIT_HEADERS = {"authorization": f"Bearer {API_KEY}"}
CONFIG = {
    "agents": {"echo": {"builtin": "echo", "subscriptions": [{"kinds": ["alert"], "delivery": "wake"}]}},
    "workflows": {"w": {"every": "1h", "steps": [{"agent": "echo", "message": "m"}, {"waitFor": "go"}]}},
}
DAMAGED_COLUMNS = {
    "places": ["place"],
    "runs": ["status"],
    "run_plans": ["plan"],
    "run_steps": ["step", "number"],
    "schedules": ["fired_at"],
    "wake_marks": ["at", "subscription"],
    "reminders": ["id", "due_at"],
    "traces": ["started_at", "agent_id"],
    "audit": ["json", "shape"],
    "audit_clock": ["stretch", "at", "stop"],
}


async def start_run(node):
    return (await node.post("/workflows/w/runs")).json["runId"]


@pytest.mark.parametrize(
    ("table", "column"), [(table, column) for table, columns in DAMAGED_COLUMNS.items() for column in columns]
)
async def test_node_starts_and_works_with_a_damaged_column(cluster, clock, table, column):
    await cluster.start_node("b")
    a = await cluster.start_node(follows=["b"], **CONFIG)
    await start_run(a)
    await a.publish(kind="alert")
    await a.post("/reminders", id="r", title="t", agent="echo", due="2030-01-01T00:00Z")
    await cluster.wait_for_convergence()
    await a.stop()
    a.disk.connection.executescript("UPDATE traces SET status = 'in-flight'; UPDATE reminders SET due_at = 0")
    assert a.disk.connection.execute(f"UPDATE OR IGNORE {table} SET {column} = CAST(x'ff' AS TEXT)").rowcount
    await a.start()
    run_id = await start_run(a)
    await a.post("/reminders", id="new", title="t", agent="echo", due="2020-01-01T00:00Z")
    await cluster.wait_for_convergence()
    assert (await a.get(f"/runs/{run_id}")).json["status"] == "paused"
    assert (await a.get("/reminders/new")).json["status"] == "dispatched"
    assert (await a.get("/traces")).json["traces"]
    for path in ("/api/events", "/api/events?since=2020-01-01T00:00:00Z"):
        assert (await a.send_request("GET", path, headers=AUDIT_HEADERS)).json["events"]
    assert a.get_feed_changes().count("gap") == (table == "places")


@pytest.mark.parametrize(("table", "column"), [("run_plans", "plan"), ("run_steps", "step")])
async def test_unreadable_run_is_named_and_failed_and_other_runs_resume(cluster, clock, table, column):
    a = await cluster.start_node(**CONFIG)
    damaged_id, _ = await start_run(a), await start_run(a)
    await trio.sleep(1)
    a.disk.connection.execute(f"UPDATE {table} SET {column} = '{{' WHERE run_id = ?", [damaged_id])
    await a.restart()
    await trio.sleep(1)
    assert list(a.disk.connection.execute("SELECT run_id FROM runs WHERE status = 'failed'")) == [
        (damaged_id,)
    ]
    assert len(a.get_events(kind="run", type="failed", ref=damaged_id)) == (table == "run_steps")
    expected = f"the row '{damaged_id}' of the table runs is unreadable"
    assert any(line.startswith(expected) for line in a.log)
    assert expected in (await a.get(f"/runs/{damaged_id}")).json["error"]
    assert (await a.post("/api/workflows/signal/go")).json["resumed"] == 1


async def test_audit_index_is_rebuilt_if_its_position_is_unreadable(cluster, clock):
    a = await cluster.start_node()
    batch = {"events": [{"category": "tool", "event": "tool.end", "source": "api"}] * 500}
    for _ in range(3):
        await a.send_request("POST", "/api/events/batch", batch, AUDIT_HEADERS)
    await trio.sleep(5)
    assert a.disk.connection.execute("UPDATE audit_indexed SET below = 'x'").rowcount
    await a.restart()
    await trio.sleep(5)
    sql = "SELECT sum(count), (SELECT count(*) FROM audit) FROM audit_index WHERE key = ''"
    [(indexed_count, stored_count)] = a.disk.connection.execute(sql)
    assert indexed_count == stored_count
