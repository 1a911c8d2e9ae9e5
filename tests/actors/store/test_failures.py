"""A store that fails or hangs is reported, and delays work without failing it."""

import trio

from feedmesh.actors.runtime import CommitTimeoutError


async def test_wake_waits_for_free_disk_space(cluster, clock):
    subscription = {"kinds": ["alert"], "delivery": "wake"}
    a = await cluster.start_node(agents={"echo": {"builtin": "echo", "subscriptions": [subscription]}})
    a.database.full = True
    await a.publish(kind="alert")
    await trio.sleep(60)
    assert a.get_events(type="task:started") == []
    a.database.full = False
    await trio.sleep(10)
    assert len(a.get_events(type="task:completed")) == 1


async def test_health_reports_failing_store_until_it_recovers(cluster, clock):
    a = await cluster.start_node()
    a.database.full = True
    await trio.sleep(2)
    response = await a.get("/health")
    assert (response.status, response.json["status"]) == (503, "degraded")
    assert response.json["error"] == "the store failed: database or disk is full"
    assert (await a.send_request("GET", "/health", from_remote_host=True)).json["error"] == "the store failed"
    a.database.full = False
    await trio.sleep(6)
    assert (await a.get("/health")).json["status"] == "ok"


async def test_health_reports_hanging_store(cluster, clock):
    a = await cluster.start_node()
    a.database.commit_s = 3600
    await trio.sleep(2)
    for _ in range(2):
        assert "has not finished" in (await a.get("/health")).json["error"]


async def test_writes_behind_a_hung_commit_are_rejected_until_its_result_is_known(cluster, clock):
    a = await cluster.start_node(agents={"echo": {"builtin": "echo"}}, events={"history": True})
    commit, disk_responded = a.database.commit, trio.Event()

    async def time_out(transactions):
        async def wait_for_result():
            await disk_responded.wait()
            return await commit(transactions)

        a.database.commit = commit
        raise CommitTimeoutError("the commit timed out", wait_for_result)

    await trio.sleep(1)
    a.database.commit = time_out
    response = await a.post("/mesh/announce", text="in the hung commit")
    assert response.status == 503
    assert response.json["error"].endswith("are still published if the disk recovers")
    for response in (
        await a.post("/reminders", id="r", title="t", agent="echo", due="2030-01-01T00:00Z"),
        await a.post("/mesh/announce", text="rejected"),
    ):
        assert (response.status, response.json["error"]) == (503, "the store failed: the commit timed out")
    disk_responded.set()
    await trio.sleep(1)
    assert (await a.post("/mesh/announce", text="accepted")).status == 200
    assert [event.summary for event in a.get_events(kind="announce")] == ["in the hung commit", "accepted"]
    assert (await a.get("/reminders/r")).status == 404


async def test_health_requests_share_one_probe(cluster, clock):
    a = await cluster.start_node()
    await trio.sleep(2)
    commit_count = a.node.store.commit_count
    for _ in range(10):
        assert (await a.get("/health")).status == 200
    assert a.node.store.commit_count == commit_count + 1


async def test_node_starts_on_full_disk_after_crash_during_task(cluster, clock):
    async def run_forever(task):
        await trio.sleep_forever()

    a = await cluster.start_node(functions={"slow": run_forever})
    cluster.call_in_background(a.post("/task", agent="slow", message="m"))
    await trio.sleep(1)
    a.database.full = True
    await a.restart(crash=True)
    assert (await a.post("/mesh/announce", text="up")).status == 200
    a.database.full = False
    await trio.sleep(10)
    assert [trace["status"] for trace in (await a.get("/traces")).json["traces"]] == ["error"]
