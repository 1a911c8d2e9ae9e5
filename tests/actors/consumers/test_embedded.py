"""`node.open_consumer`: each event takes effect exactly once."""

import pytest
import trio

import feedmesh
from feedmesh.actors.consumers import state
from tests.actors.cluster import read_for

HISTORY = {"history": True, "ringSize": 5}


async def read_state(node, name="c"):
    rows = await node.database.query(state.SELECT_STATE, (name,))
    return state.decode_state(rows)


def build_counter_app(delay_s=0.0, startup_delay_s=0.0):
    async def app(node):
        await trio.sleep(startup_delay_s)
        async with node.open_consumer("c", kind="vote") as consumer:
            seen = consumer.state.setdefault("seen", [])
            async for event in consumer:
                seen.append("gap" if isinstance(event, feedmesh.Gap) else event.summary)
                await trio.sleep(delay_s)
                consumer.publish("result", "total", str(len(seen)))

    return app


async def test_break_commits_the_current_event_and_an_exception_discards_it(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    votes = await a.publish(3, kind="vote")
    async with a.node.open_consumer("c", kind="vote") as consumer:
        async for event in consumer:
            consumer.state["last"] = event.id
            consumer.publish("result", "total", "1")
            break
    with pytest.raises(KeyError):  # noqa: PT012
        async with a.node.open_consumer("c", kind="vote") as consumer:
            consumer.state["last"] = (await anext(consumer)).id
            consumer.publish("result", "total", "2")
            raise KeyError
    await a.restart(crash=True)
    async with a.node.open_consumer("c", kind="vote") as consumer:
        assert consumer.state == {"last": votes[0].id}
        assert await read_for(consumer) == votes[1:]
    [total] = a.get_events(kind="result")
    assert (total.summary, total.root_id, total.parent_id) == ("1", votes[0].root_id, votes[0].id)


async def test_cursor_now_applies_only_to_a_new_consumer(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    await a.publish(kind="vote")
    with trio.CancelScope() as scope:
        async with a.node.open_consumer("c", kind="vote", cursor="now"):
            scope.cancel()
            await trio.sleep_forever()
    votes = await a.publish(kind="vote")
    async with a.node.open_consumer("c", kind="vote", cursor="now") as consumer:
        assert await read_for(consumer) == votes


async def test_full_disk_delays_the_commit_and_its_publishes(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    cluster.nursery.start_soon(build_counter_app(), a.node)
    await trio.sleep(1)
    a.database.full = True
    votes = await a.publish(3, kind="vote")
    await trio.sleep(30)
    assert not a.get_events(kind="result")
    a.database.full = False
    await trio.sleep(30)
    assert await read_state(a) == {"seen": [vote.summary for vote in votes]}
    assert [event.summary for event in a.get_events(kind="result")] == ["1", "2", "3"]


async def test_expired_events_are_one_gap(cluster, clock):
    a = await cluster.start_node(events={"history": {"retention": "1h"}, "ringSize": 5})
    async with a.node.open_consumer("c", kind="vote"):
        pass
    await a.publish(20, kind="vote")
    await trio.sleep(7200)
    await a.restart()
    votes = await a.publish(kind="vote")
    async with a.node.open_consumer("c", kind="vote") as consumer:
        gap = await anext(consumer)
        assert (type(gap), gap.reason) == (feedmesh.Gap, "evicted")
    async with a.node.open_consumer("c", kind="vote") as consumer:
        assert await read_for(consumer) == votes


async def test_upstream_gap_passes_the_filter(cluster, clock):
    b = await cluster.start_node("b", events={"ringSize": 5})
    a = await cluster.start_node(follows=["b"], events=HISTORY)
    await cluster.wait_for_convergence()
    await a.stop()
    votes = await b.publish(20, kind="vote")
    await a.start()
    async with a.node.open_consumer("c", kind="vote") as consumer:
        gap, *events = await read_for(consumer)
    assert (gap.reason, gap.peer) == ("upstream", "b")
    assert events == votes[-5:]


async def test_idle_consumer_commits_its_cursor_and_other_tasks_publishes(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    async with a.node.open_consumer("c", kind="vote") as consumer, trio.open_nursery() as nursery:
        nursery.start_soon(read_for, consumer, 10)
        await a.publish(20)
        await trio.sleep(2)
        assert (await a.get("/consumers/c")).json["lag"] == 0
        with pytest.raises(trio.BusyResourceError):
            await anext(consumer)
        consumer.publish("result", "tick", "from a timer")
        await trio.sleep(0.1)
        assert a.get_event_types(kind="result") == ["tick"]


async def test_deleted_keys_and_nested_changes_are_stored(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    async with a.node.open_consumer("c") as consumer:
        consumer.state.update(deleted=1, nested={"list": []}, flag=1)
    async with a.node.open_consumer("c") as consumer:
        del consumer.state["deleted"]
        consumer.state["nested"]["list"].append(10**30)
        consumer.state["flag"] = True
    assert repr(await read_state(a)) == repr({"nested": {"list": [10**30]}, "flag": True})


@pytest.mark.parametrize(
    "entry",
    [{"k": {1}}, {"k": (1,)}, {"k": {1: 2}}, {"k": float("nan")}, {"k": object()}, {1: 1}, {"\ud800": 1}],
)
async def test_state_that_would_change_on_restart_is_rejected(cluster, clock, entry):
    a = await cluster.start_node(events=HISTORY)
    with pytest.raises(ValueError, match=r"consumer\.state"):  # noqa: PT012
        async with a.node.open_consumer("c") as consumer:
            consumer.state.update(entry)
            consumer.publish("result", "total", "1")
    assert await read_state(a) == {}
    assert not a.get_events(kind="result")


async def test_misuse_raises_an_error_that_names_the_cause(cluster, clock):
    with pytest.raises(RuntimeError, match=r"events\.history"):
        (await cluster.start_node("b")).node.open_consumer("c")
    a = await cluster.start_node(events=HISTORY)
    with pytest.raises(ValueError, match="name"):
        a.node.open_consumer("a/b")
    with pytest.raises(ValueError, match="`cursor`"):
        a.node.open_consumer("c", cursor="latest")
    with pytest.raises(trio.ClosedResourceError, match="async with"):
        await anext(a.node.open_consumer("c"))
    with pytest.raises(trio.ClosedResourceError, match="stopped"):  # noqa: PT012
        async with a.node.open_consumer("c", kind="vote") as consumer:
            with pytest.raises(RuntimeError, match="already open"):
                await a.node.open_consumer("c").__aenter__()
            cluster.nursery.start_soon(a.stop)
            await anext(consumer)


@pytest.mark.parametrize(
    "damage",
    ["consumers SET cursor = 'x'", "consumers SET updated_at = 'x'", "consumer_state SET value = '{'"],
)
async def test_damaged_consumer_fails_to_open_until_it_is_deleted(cluster, clock, damage):
    a = await cluster.start_node(events=HISTORY)
    async with a.node.open_consumer("c") as consumer:
        consumer.state["total"] = 1
    await a.stop()
    a.disk.connection.execute(f"UPDATE {damage}")
    await a.start()
    with pytest.raises(feedmesh.StoreError, match="unreadable"):
        await a.node.open_consumer("c").__aenter__()
    assert (await a.send_request("DELETE", "/consumers/c")).status == 200
    async with a.node.open_consumer("c") as consumer:
        assert consumer.state == {}


async def test_timeout_inside_the_block_discards_a_partly_handled_event(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    votes = await a.publish(2, kind="vote")
    async with a.node.open_consumer("c", kind="vote") as consumer:
        with trio.move_on_after(1):
            async for _ in consumer:
                consumer.state["started"] = True
                await trio.sleep(2)
        with pytest.raises(trio.BrokenResourceError, match="open it again"):
            await anext(consumer)
    async with a.node.open_consumer("c", kind="vote") as consumer:
        assert (consumer.state, await read_for(consumer)) == ({}, votes)


async def test_cancellation_after_break_keeps_the_batch(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    await a.publish(2, kind="vote")
    async with a.node.open_consumer("c", kind="vote") as consumer:
        with trio.move_on_after(1):
            async for _ in consumer:
                consumer.state["total"] = 1
                break
            await trio.sleep(2)
    assert await read_state(a) == {"total": 1}


async def test_large_state_is_committed_as_it_was_before_the_first_checkpoint():
    values = {f"key{number}": [number] for number in range(10_000)}
    committed = {"key0": b"[0]", "key1": b"[]", "deleted": b"0"}

    async def change_values():
        values["key9999"].clear()
        values["added"] = 1

    async with trio.open_nursery() as nursery:
        nursery.start_soon(change_values)
        [deletes, upserts], encoded = await state.build_state_update("c", values, committed)
        assert "added" in values
    assert (deletes.rows, len(upserts.rows)) == ([("c", "deleted")], 9999)
    steps = list(state.split_into_steps(encoded.items()))
    assert len(steps) == 3
    decoded = state.decode_state(row for rows in steps for row in rows)
    assert decoded == {f"key{number}": [number] for number in range(10_000)}


async def test_state_is_loaded_in_pages_and_in_order(cluster, clock, monkeypatch):
    monkeypatch.setattr("feedmesh.actors.consumers.consumer.PAGE_ROWS", 2)
    a = await cluster.start_node(events=HISTORY)
    for name in "cd":
        async with a.node.open_consumer(name) as consumer:
            consumer.state |= dict.fromkeys("zaxby", name)
    async with a.node.open_consumer("c") as consumer:
        assert list(consumer.state.items()) == [(key, "c") for key in "zaxby"]
