"""`Client.follow(consumer=...)`, in simulated time."""

import pytest
import trio

from feedmesh import Gap, NodeError
from tests.actors.client.test_client import (
    collect_ids,
    connect_client,
    get_client_link,
    get_ids,
    parametrize_feedmesh_variants,
    start_node,  # noqa: F401 (a fixture)
)

HISTORY = {"history": True, "ringSize": 5}


async def consume_all(cluster, **options):
    async with (
        connect_client(cluster) as client,
        client.follow(kind="status", consumer="c", **options) as events,
    ):
        return await collect_ids(events, 30)


@parametrize_feedmesh_variants
async def test_break_commits_exactly_the_handled_events(start_node, cluster, clock):  # noqa: F811
    a, received = await start_node(events=HISTORY), []
    published = await a.publish(10)
    for _ in range(3):
        async with connect_client(cluster) as client, client.follow(kind="status", consumer="c") as events:
            received += [(await anext(events)).id for _ in range(2)]
        await a.restart()
    assert received + await consume_all(cluster) == get_ids(published)
    assert await consume_all(cluster) == []


async def test_exception_repeats_the_unhandled_page_only(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    await a.publish(2)

    async def fail_on_second_page():
        async with connect_client(cluster) as client, client.follow(kind="status", consumer="c") as events:
            await collect_ids(events, 1)
            await a.publish()
            await anext(events)
            await trio.sleep(60)
            raise KeyError

    with pytest.raises(KeyError):
        await fail_on_second_page()
    assert await consume_all(cluster) == get_ids(a.get_events(kind="status")[2:])


async def test_timeout_inside_the_block_repeats_the_interrupted_event(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    published = await a.publish(3)
    async with connect_client(cluster) as client, client.follow(kind="status", consumer="c") as events:
        with trio.move_on_after(15):
            async for _ in events:
                await trio.sleep(10)
    assert await consume_all(cluster) == get_ids(published[1:])


async def test_cursor_argument_applies_only_to_a_new_consumer(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    await a.publish()
    assert await consume_all(cluster, cursor="now") == []
    later = await a.publish(8)
    assert await consume_all(cluster, cursor="now") == get_ids(later)


async def test_failed_commit_is_retried(cluster, clock):
    a = await cluster.start_node(events=HISTORY)
    await a.publish()
    async with connect_client(cluster) as client:
        events = client.follow(kind="status", consumer="c")
        await anext(events)
        get_client_link(cluster).reset()
        await collect_ids(events, 10)
        get_client_link(cluster).heal()
        await trio.sleep(10)
    assert await consume_all(cluster) == []


async def test_invalid_name_raises_on_entry(cluster, clock):
    await cluster.start_node(events=HISTORY)
    async with connect_client(cluster) as client:
        with pytest.raises(NodeError, match="400"):
            await client.follow(consumer="x" * 1000).__aenter__()


async def test_break_after_an_upstream_gap_commits_it_with_or_without_a_filter(cluster, clock):
    b = await cluster.start_node("b", events={"history": False, "ringSize": 2})
    await cluster.start_node(follows=["b"], events=HISTORY)
    await cluster.wait_for_convergence()
    cluster.network.get_link("a", "b").reset()
    retained = (await b.publish(5))[3:]
    cluster.network.get_link("a", "b").heal()
    await trio.sleep(60)
    for name, filters in (("all", {}), ("status", {"kind": "status"}), ("peer", {"node": "b"})):
        async with connect_client(cluster) as client:
            gaps = []
            async with client.follow(consumer=name, **filters) as events:
                while (event := await anext(events)) != retained[0]:
                    gaps += [(event.reason, event.peer)] if isinstance(event, Gap) else []
            assert gaps == [("upstream", "b")]
            assert await anext(client.follow(consumer=name, **filters)) == retained[1]
