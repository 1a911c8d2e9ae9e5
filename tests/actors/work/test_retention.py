"""`work.retention` deletes finished traces, runs and reminders."""

import trio

from feedmesh.actors.store import forwards, work_retention

TABLES = ("traces", "runs", "run_plans", "run_steps", "user_tasks", "reminders", "message_forwards")
CONFIG = {
    "agents": {"echo": {"builtin": "echo"}},
    "workflows": {"review": {"steps": [{"agent": "echo", "message": "hi"}, {"userTask": "Approve?"}]}},
}


async def count_rows(node):
    return {table: (await node.database.query(f"SELECT count(*) FROM {table}", ()))[0][0] for table in TABLES}


async def start_run(node):
    run_id = (await node.post("/workflows/review/runs")).json["runId"]
    await trio.sleep(1)
    return run_id


async def test_only_work_that_ended_before_the_period_is_deleted(cluster, clock, monkeypatch):
    monkeypatch.setattr(work_retention, "DELETE_BATCH_SIZE", 2)
    a = await cluster.start_node(**CONFIG)
    live_run_id, ended_run_id = await start_run(a), await start_run(a)
    assert (await a.post(f"/runs/{ended_run_id}/cancel")).status == 200
    for _ in range(5):
        await a.post("/task", agent="echo", message="hi")
    for name, due_at in ("fired", "2027-01-15T08:01:00Z"), ("pending", "2030-01-01T00:00:00Z"):
        assert (await a.post("/reminders", id=name, title="t", agent="echo", due=due_at)).status < 300
    forward = forwards.MessageForward("task", "b", "echo", "root", None)
    await a.node.store.write(forwards.build_message_forward_upsert(forward))
    await trio.sleep(7200)
    initial_counts = dict(zip(TABLES, (8, 2, 2, 4, 2, 2, 1), strict=True))
    assert await count_rows(a) == initial_counts

    await a.post("/task", agent="echo", message="recent")
    await a.reload(work={"retention": "1h"})
    await trio.sleep(1)
    assert await count_rows(a) == dict(zip(TABLES, (2, 1, 1, 2, 1, 1, 1), strict=True))
    assert (await a.get(f"/runs/{ended_run_id}")).status == 404

    await a.post(f"/runs/{live_run_id}/cancel")
    await trio.sleep(3000)
    assert (await a.get(f"/runs/{live_run_id}")).status == 200
    await trio.sleep(1000)
    assert await count_rows(a) == dict.fromkeys(TABLES, 0) | {"reminders": 1}
