"""The client against real nodes, and against a model of AgentX, in simulated time."""

from functools import partial
from itertools import count

import pytest
import trio

from feedmesh.actors.client.client import open_client
from feedmesh.actors.client.responses import NodeError
from feedmesh.actors.client.subscription import ClientRuntime, SubscriptionReader
from feedmesh.actors.events.gaps import Gap
from feedmesh.actors.events.lineage import new_root
from feedmesh.actors.feed import ClockReading
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.sim.models import create_node
from feedmesh.transport.memory import Network, Proxy
from tests.actors.cluster import TOKEN

pytestmark = pytest.mark.timeout(30)


def connect_client(cluster, token=TOKEN, log=lambda line: None):
    ids = count()
    runtime = ClientRuntime(
        lambda: ClockReading(*[trio.current_time()] * 2), lambda: 0.5, lambda: f"id-{next(ids)}", log
    )
    return open_client(PeerClient(cluster.remote_client, Network.get_url("a"), token), runtime)


def get_client_link(cluster):
    return cluster.network.get_link("remote-client", "a")


@pytest.fixture
def start_node(request, cluster, monkeypatch):
    """Return a function that starts node `a`, as the variant that the fixture's parameter names."""
    variant = getattr(request, "param", "websocket")
    if variant.startswith("agentx"):
        monkeypatch.setattr("tests.actors.cluster.Node", partial(create_node, variant))

    async def start_node(**config):
        if variant == "no websocket":
            get_client_link(cluster).add_proxy(Proxy(status=400, path="/events/ws"))
        return await cluster.start_node(**config)

    return start_node


parametrize_all_variants = pytest.mark.parametrize(
    "start_node", ["websocket", "no websocket", "agentx-0.55"], indirect=True
)
parametrize_feedmesh_variants = pytest.mark.parametrize(
    "start_node", ["websocket", "no websocket"], indirect=True
)


async def collect_ids(events, seconds=120):
    """Read `events` for `seconds`. Return the id of each event, or for a gap its reason."""
    items = []
    with trio.move_on_after(seconds):
        async for event in events:
            items.append(event.reason if isinstance(event, Gap) else event.id)
    return items


def get_ids(*batches):
    return [event.id for batch in batches for event in batch]


@parametrize_all_variants
async def test_follow_yields_only_new_matching_events(start_node, cluster, clock):
    a = await start_node()
    await a.publish(type="matching")
    async with connect_client(cluster) as client, client.follow(kind="status", type=["matching"]) as events:
        await a.publish()
        expected = await a.publish(2, type="matching")
        assert await collect_ids(events) == get_ids(expected)


@parametrize_all_variants
async def test_follow_from_start_yields_retained_then_live_events(start_node, cluster, clock):
    a = await start_node()
    before = await a.publish(3)
    async with connect_client(cluster) as client, client.follow(kind="status", cursor="start") as events:
        after = await a.publish(3)
        assert await collect_ids(events) == get_ids(before, after)


@parametrize_all_variants
@pytest.mark.parametrize("fault", ["reset", "drop"])
async def test_follow_resumes_after_disconnect_without_loss_or_duplicates(start_node, cluster, clock, fault):
    a, log = await start_node(), []
    async with connect_client(cluster, log=log.append) as client, client.follow(kind="status") as events:
        before = await a.publish(3)
        await trio.sleep(1)
        getattr(get_client_link(cluster), fault)()
        during = await a.publish(600)
        await trio.sleep(200)
        get_client_link(cluster).heal()
        assert await collect_ids(events) == get_ids(before, during)
    assert ["retrying" in log[0], "reconnected" in log[1], len(log)] == [True, True, 2]


@parametrize_feedmesh_variants
async def test_follow_yields_gap_instead_of_evicted_events(start_node, cluster, clock):
    a = await start_node(events={"ringSize": 5})
    async with connect_client(cluster) as client, client.follow(kind="status") as events:
        get_client_link(cluster).reset()
        published = await a.publish(8)
        get_client_link(cluster).heal()
        assert await collect_ids(events) == ["evicted", *get_ids(published[3:])]


@parametrize_all_variants
async def test_node_restart_yields_gap_with_envelope_fields(start_node, cluster, clock):
    a = await start_node()
    await trio.sleep(600)
    async with connect_client(cluster) as client, client.follow(kind="status") as events:
        await a.restart()
        after = await a.publish(2)
        gap = await anext(events)
        assert (gap.reason, gap.kind, gap.type, gap.node) == ("restarted", "mesh", "feed:gap", "a")
        assert await collect_ids(events) == get_ids(after)


async def test_slow_consumer_loses_no_retained_events(cluster, clock, monkeypatch):
    monkeypatch.setattr("feedmesh.actors.readers.MAX_BACKLOG_BYTES", 300_000)
    a, published = await cluster.start_node(events={"ringSize": 10_000}), []
    async with connect_client(cluster) as client, client.follow(kind="status") as events:
        for _ in range(12):
            published += await a.publish(500)
            await trio.sleep(10)
        assert a.node.readers.lag_disconnect_count
        assert await collect_ids(events) == get_ids(published)


async def test_new_client_resumes_from_saved_cursor(cluster, clock):
    a = await cluster.start_node()
    async with connect_client(cluster) as client, client.follow(kind="status") as events:
        first = await a.publish(2)
        await anext(events)
        mid_page_cursor = events.cursor
        await anext(events)
        end_cursor = events.cursor
    later = await a.publish(2)
    async with connect_client(cluster) as client:
        assert await collect_ids(client.follow(kind="status", cursor=end_cursor)) == get_ids(later)
        assert await collect_ids(client.follow(kind="status", cursor=mid_page_cursor)) == get_ids(
            first, later
        )


@parametrize_feedmesh_variants
async def test_cursor_advances_past_events_that_do_not_match(start_node, cluster, clock):
    a = await start_node()
    async with connect_client(cluster) as client, client.follow(kind="deploy") as events:
        await a.publish(3)
        assert await collect_ids(events) == []
        assert events.cursor == str(a.node.ring.cursor)


async def test_client_receives_own_event_and_garbage_collection_closes_subscription(cluster, clock):
    a = await cluster.start_node()
    async with connect_client(cluster) as client:
        events = client.follow(kind="status")
        published = await client.publish("status", "status", "mine")
        assert (await anext(events)).id == published
        del events
        await trio.sleep(1)
        assert a.node.readers.count == 1  # only the publisher's WebSocket remains


async def test_a_wrong_token_or_address_is_raised_on_connecting(cluster, clock):
    with pytest.raises(NodeError, match=r"cannot reach http://a:18800: connection refused"):
        await connect_client(cluster).__aenter__()
    await cluster.start_node()
    with pytest.raises(NodeError, match="Unauthorized") as raised:
        await connect_client(cluster, token="wrong").__aenter__()
    assert raised.value.status == 401


@pytest.mark.parametrize(
    ("start_node", "cursor", "cause"),
    [("agentx-0.54", None, "without the mesh feed"), ("websocket", "x", "400")],
    indirect=["start_node"],
)
async def test_follow_raises_when_stream_cannot_open(start_node, cluster, clock, cursor, cause):
    await start_node()
    async with connect_client(cluster) as client:
        with pytest.raises(NodeError, match=cause):
            await anext(client.follow(cursor=cursor))


@pytest.mark.parametrize("start_node", ["websocket", "no websocket"], indirect=True)
async def test_rejected_cursor_is_a_gap_followed_by_the_retained_events(start_node, cluster, clock):
    a = await start_node()
    [retained] = await a.publish()
    cursor = f"{a.node.ring.boot}.999"
    async with connect_client(cluster) as client, client.follow(kind="status", cursor=cursor) as events:
        assert events.cursor == cursor  # so a program that stops here gets the gap next time
        assert (await anext(events)).reason == "rejected"
        assert await anext(events) == retained


async def test_revoked_token_ends_subscription_on_reconnect(cluster, clock):
    a = await cluster.start_node()
    async with connect_client(cluster) as client, client.follow(kind="status") as events:
        await a.reload(auth={"token": "another"})
        get_client_link(cluster).reset()
        get_client_link(cluster).heal()
        with pytest.raises(NodeError, match="401"):
            await anext(events)


@parametrize_feedmesh_variants
async def test_enqueued_events_are_published_in_order_without_a_round_trip_each(start_node, cluster, clock):
    a = await start_node()
    async with connect_client(cluster) as client:
        receipts = [await client.enqueue("status", "status", str(number)) for number in range(7500)]
    assert [await receipt.wait() for receipt in receipts] == get_ids(a.get_events(kind="status"))
    assert [event.summary for event in a.get_events(kind="status")] == [str(number) for number in range(7500)]
    assert trio.current_time() < 20 * 0.01


async def test_concurrent_publishes_each_get_their_own_id(cluster, clock):
    a, ids_by_summary = await cluster.start_node(), {}

    async def publish(client, summary):
        ids_by_summary[summary] = await client.publish("status", "status", summary)

    async with connect_client(cluster) as client, trio.open_nursery() as nursery:
        for number in range(2500):
            nursery.start_soon(publish, client, str(number))
    assert ids_by_summary == {event.summary: event.id for event in a.get_events(kind="status")}
    assert len(ids_by_summary) == 2500


async def test_invalid_event_raises_in_caller_without_affecting_others(cluster, clock):
    a = await cluster.start_node()
    async with connect_client(cluster) as client:
        await client.enqueue("status", "status", "half an emoji \ud83d" + "x" * 10_000_000)
        with pytest.raises(ValueError, match="only the node"):
            await client.enqueue("mesh", "feed:up", "forged")
        with pytest.raises(ValueError, match=r"\[1\].kind"):
            await client.publish_many([{"kind": kind, "type": "t", "summary": ""} for kind in ("status", "")])
    assert [event.summary[:15] for event in a.get_events(kind="status")] == ["half an emoji \ufffd"]


async def test_events_published_in_a_new_root_share_it(cluster, clock):
    a = await cluster.start_node()
    async with connect_client(cluster) as client:
        with new_root():
            await client.publish_many([{"kind": "status", "type": "status", "summary": ""}] * 2)
        await client.publish("status", "status", "")
    first, second, unrelated = a.get_events(kind="status")
    assert (first.root_id, unrelated.root_id) == (second.root_id, unrelated.id)


@parametrize_feedmesh_variants
async def test_publish_fails_while_node_is_down_and_succeeds_after_restart(start_node, cluster, clock):
    a = await start_node()
    async with connect_client(cluster) as client:
        await client.publish("status", "status", "before")
        await a.stop()
        await trio.sleep(1)
        with pytest.raises(NodeError, match="connection refused"):
            await client.publish("status", "status", "lost")
        await a.start()
        await client.publish("status", "status", "after")
    assert [event.summary for event in a.get_events(kind="status")] == ["before", "after"]


@pytest.mark.parametrize("fault", ["reset", "drop"])
async def test_unacknowledged_event_is_not_resent_and_context_exit_raises(cluster, clock, fault):
    a = await cluster.start_node()

    async def publish_then_cut_link():
        async with connect_client(cluster) as client:
            await client.publish("status", "status", "first")
            await client.enqueue("status", "status", "unacknowledged")
            await trio.sleep(0.007)  # the event has arrived, but its acknowledgement has not
            getattr(get_client_link(cluster), fault)()

    with pytest.raises(NodeError, match=r"1 unacknowledged event\(s\) may have been published"):
        await publish_then_cut_link()
    get_client_link(cluster).heal()
    await trio.sleep(60)
    assert [event.summary for event in a.get_events(kind="status")] == ["first", "unacknowledged"]


async def test_enqueue_failure_is_raised_by_next_enqueue(cluster, clock):
    a = await cluster.start_node()
    async with connect_client(cluster) as client:
        get_client_link(cluster).reset()
        await client.enqueue("status", "status", "lost")
        await trio.sleep(1)
        get_client_link(cluster).heal()
        with pytest.raises(NodeError):
            await client.enqueue("status", "status", "not accepted")
    assert a.get_events(kind="status") == []
    with pytest.raises(RuntimeError, match="block has ended"):
        await client.publish("status", "status", "too late")


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, ZeroDivisionError])
async def test_exception_in_background_task_does_not_end_iteration_normally(
    cluster, clock, monkeypatch, error_type
):
    async def raise_error(reader):
        raise error_type

    async def read_events():
        a = await cluster.start_node()
        async with connect_client(cluster) as client, client.follow() as events:
            monkeypatch.setattr(SubscriptionReader, "flush_outputs", raise_error)
            await a.publish()
            async for _ in events:
                pass
            pytest.fail("the iteration ended normally")

    with pytest.raises(error_type):
        await read_events()
