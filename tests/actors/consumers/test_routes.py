"""`/consumers`: remote cursors, lag, rewinding and deleting."""

import pytest
import trio

from feedmesh.actors.consumers import registry

HISTORY = {"history": True}


async def put_cursor(node, name, cursor):
    return await node.send_request("PUT", f"/consumers/{name}", {"cursor": cursor})


async def test_remote_cursor_survives_a_crash_and_reports_its_lag(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    assert (await a.get("/consumers/r")).status == 404
    created = (await put_cursor(a, "r", "now")).json
    assert (created["type"], created["lag"]) == ("remote", 0)
    votes = await a.publish(7, kind="vote")
    assert (await a.get("/consumers")).json == {"consumers": [created | {"lag": 7}]}
    assert b'feedmesh_consumer_lag_events{consumer="r"} 7.0' in (await a.get("/metrics")).body
    await a.restart(crash=True)
    cursor = (await a.get("/consumers/r")).json["cursor"]
    events = (await a.get("/events/history", since=cursor, kind="vote")).json["events"]
    assert [event["id"] for event in events] == [vote.id for vote in votes]
    assert (await a.send_request("DELETE", "/consumers/r")).json == {"deleted": "r"}
    await a.restart(crash=True)
    assert (await a.send_request("DELETE", "/consumers/r")).status == 404


async def test_invalid_requests_store_nothing(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    ahead = f"{a.node.history.cursor.boot}.999"
    for name, cursor in ("r", "x"), ("r", ""), ("r", 1), ("r", ahead), ("a%20b", "now"), ("r" * 129, "now"):
        assert (await put_cursor(a, name, cursor)).status == 400, (name, cursor)
    a.database.full = True
    assert (await put_cursor(a, "r", "now")).status == 503
    assert (await a.get("/consumers")).json == {"consumers": []}
    response = await put_cursor(await cluster.start_node("b"), "r", "now")
    assert response.status == 409
    assert "events.history" in response.json["error"]


async def test_concurrent_requests_cannot_exceed_the_consumer_limit(cluster, clock, monkeypatch):
    monkeypatch.setattr(registry, "MAX_REMOTE_CONSUMERS", 3)
    a = await cluster.start_node(events=HISTORY)
    async with trio.open_nursery() as nursery:
        for number in range(10):
            nursery.start_soon(put_cursor, a, f"r{number}", "now")
    assert len((await a.get("/consumers")).json["consumers"]) == 3


async def test_reader_cannot_move_or_preempt_an_embedded_consumer(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    [vote] = await a.publish(kind="vote")
    await put_cursor(a, "c", "now")
    async with a.node.open_consumer("c", kind="vote") as consumer:
        assert await anext(consumer) == vote
        assert (await a.send_request("DELETE", "/consumers/c")).status == 409
    assert (await put_cursor(a, "c", "start")).status == 409


@pytest.mark.parametrize("target", ["start", "id", "time", "cursor"])
async def test_rewind_moves_an_open_consumer_and_keeps_its_state(cluster, clock, target):
    a = await cluster.start_node(events=HISTORY)
    [first] = await a.publish(kind="vote")
    cursor = str(a.node.history.cursor)
    await trio.sleep(1)
    [second] = await a.publish(kind="vote")
    async with a.node.open_consumer("c", kind="vote") as consumer:
        assert [await anext(consumer), await anext(consumer)] == [first, second]
        consumer.state["total"] = 2
        to = {"start": "start", "id": first.id, "time": first.at, "cursor": cursor}[target]
        assert (await a.post("/consumers/c/rewind", to=to)).json["isOpen"]
        assert await anext(consumer) == (first if target == "start" else second)
        assert consumer.state == {"total": 2}
    assert (await a.post("/consumers/c/rewind", to="no-such-id")).status == 400
    assert (await a.post("/consumers/x/rewind", to="start")).status == 404
