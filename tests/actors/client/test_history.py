"""`Client.read_history`, in simulated time."""

from datetime import datetime

import pytest
import trio

from feedmesh import Gap, NodeError
from tests.actors.client.test_client import collect_ids, connect_client, get_client_link, get_ids

HISTORY = {"history": True, "ringSize": 5}


async def test_history_spans_pages_and_boots_and_follow_continues_it(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    stored = await a.publish(700)
    await a.restart()
    await a.publish(kind="other")
    stored += await a.publish(700)
    async with connect_client(cluster) as client:
        history = client.read_history(kind="status")
        assert [event async for event in history] == stored
        later = await a.publish(2)
        assert await collect_ids(client.follow(kind="status", cursor=history.cursor)) == get_ids(later)


async def test_range_is_given_by_id_or_time(cluster, clock):
    a, published = await cluster.start_node(events=HISTORY), []
    for _ in range(4):
        published += await a.publish()
        await trio.sleep(10)
    times = [datetime.fromisoformat(event.at) for event in published]
    async with connect_client(cluster) as client:
        assert await collect_ids(client.read_history(kind="status", since=published[1].id)) == get_ids(
            published[2:]
        )
        until = times[2] + (times[3] - times[2]) / 2
        history = client.read_history(kind="status", since=times[0], until=until)
        assert await collect_ids(history) == get_ids(published[1:3])
        with pytest.raises(ValueError, match="`since` needs a time zone"):
            client.read_history(since=times[0].replace(tzinfo=None))


async def test_incomplete_range_starts_with_a_gap_and_failed_read_can_be_repeated(cluster, clock):
    a = await cluster.start_node(events={"history": False, "ringSize": 5})
    published = await a.publish(8)
    async with connect_client(cluster) as client:
        history = client.read_history(kind="status", since=published[0].id)
        get_client_link(cluster).reset()
        with pytest.raises(NodeError):
            await anext(history)
        get_client_link(cluster).heal()
        assert isinstance(await anext(history), Gap)
        assert await collect_ids(history) == get_ids(published[3:])


async def test_iteration_ends_while_events_keep_arriving(cluster, clock):
    a = await cluster.start_node(events=HISTORY)

    async def publish_forever():
        while True:
            await a.publish()
            await trio.sleep(0.001)

    async with connect_client(cluster) as client, trio.open_nursery() as nursery:
        nursery.start_soon(publish_forever)
        with trio.fail_after(1):
            assert [event async for event in client.read_history(kind="status")]
        nursery.cancel_scope.cancel()
