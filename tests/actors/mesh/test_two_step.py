"""Tests for following an AgentX peer, which needs a stream plus a separate catch-up request."""

from contextlib import asynccontextmanager

import pytest
import trio

from feedmesh.actors.feed.delivery import MAX_GAP_COUNT
from feedmesh.transport import Response
from tests.actors.mesh.stub_peers import StubAgentXPeer


async def start_follower(cluster, peer):
    await cluster.serve_routes("b", peer.routes)
    a = await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    return a


@asynccontextmanager
async def simulate_outage(cluster):
    cluster.network.get_link("a", "b").reset()
    await trio.sleep(5)
    yield
    await trio.sleep(5)
    cluster.network.heal()
    await trio.sleep(60)


def get_received_ids(node):
    return [event.id for event in node.get_events(node="b")]


async def test_catch_up_fetches_all_retained_events_without_limit(cluster, clock):
    peer = StubAgentXPeer()
    ids = peer.publish(150)
    a = await start_follower(cluster, peer)
    async with simulate_outage(cluster):
        ids += peer.publish(900)
    ids += peer.publish()
    await cluster.wait_for_convergence()
    assert (get_received_ids(a), a.get_feed_changes()) == (ids, ["down", "up"])


async def test_catch_up_of_several_decoding_steps_skips_only_its_malformed_event(cluster, clock):
    peer = StubAgentXPeer(size=2000)
    ids = peer.publish(400, data={"text": "x" * 1000})
    peer.publish(at="never")
    ids += peer.publish(400, data={"text": "x" * 1000})
    a = await start_follower(cluster, peer)
    assert (get_received_ids(a), a.get_feed_changes()) == (ids, ["gap"])


async def test_event_in_both_stream_and_catch_up_is_delivered_once(cluster, clock):
    peer, ids = StubAgentXPeer(), []
    peer.before_catch_up = lambda: ids.extend(peer.publish(3))
    a = await start_follower(cluster, peer)
    assert get_received_ids(a) == ids


async def test_a_burst_between_the_two_steps_never_arrives_out_of_order(cluster, clock):
    peer, ids = StubAgentXPeer(size=3), []
    peer.before_catch_up = lambda: ids or ids.extend(peer.publish(10))
    a = await start_follower(cluster, peer)
    later = peer.publish()
    await cluster.wait_for_convergence()
    assert get_received_ids(a) == ids[-3:] + later


async def test_ring_overflow_emits_gap_before_retained_events(cluster, clock):
    peer = StubAgentXPeer(size=3)
    peer.publish()
    a = await start_follower(cluster, peer)
    async with simulate_outage(cluster):
        peer.publish(5)
    assert [e.id if e.node == "b" else e.type for e in a.get_events()] == [
        "e1",
        "feed:down",
        "feed:up",
        "feed:gap",
        "e4",
        "e5",
        "e6",
    ]


@pytest.mark.parametrize("noise", [{"type": "task:step"}, {"node": "c"}])
async def test_retained_anchor_prevents_gap_after_last_read_event_is_evicted(cluster, clock, noise):
    peer = StubAgentXPeer(size=5)
    peer.publish()
    a = await start_follower(cluster, peer)
    for _ in range(4):
        async with simulate_outage(cluster):
            peer.publish(3, **noise)
    assert a.get_feed_changes() == ["down", "up"] * 4


async def test_restart_emits_one_gap_even_if_peer_receives_anchor_again(cluster, clock):
    peer = StubAgentXPeer()
    peer.publish(node="c")
    a = await start_follower(cluster, peer)
    async with simulate_outage(cluster):
        previous_ring = peer.ring
        peer.restart()
        peer.ring = previous_ring
    async with simulate_outage(cluster):
        pass
    assert a.get_feed_changes() == ["down", "up", "gap", "down", "up"]
    assert "restarted" in a.get_events(type="feed:gap")[0].summary


async def test_reconnect_without_known_event_id_emits_gap_unless_ring_is_empty(cluster, clock):
    peer = StubAgentXPeer()
    a = await start_follower(cluster, peer)
    await a.restart()
    async with simulate_outage(cluster):
        pass
    assert "gap" not in a.get_feed_changes()
    async with simulate_outage(cluster):
        ids = peer.publish(300)
    assert (get_received_ids(a), a.get_feed_changes().count("gap")) == (ids, 1)


@pytest.mark.parametrize("status", [404, 500])
async def test_a_failing_catch_up_is_a_failed_attempt_that_leaves_no_stream_open(cluster, clock, status):
    peer = StubAgentXPeer()
    ids = peer.publish()
    a = await start_follower(cluster, peer)
    async with simulate_outage(cluster):
        peer.catch_up_status = status
        ids += peer.publish(2)
    assert (get_received_ids(a), a.get_feed_changes(), peer.streams) == (ids[:1], ["down"], [])
    peer.catch_up_status = 200
    await trio.sleep(60)
    assert (get_received_ids(a), a.get_feed_changes()) == (ids, ["down", "up"])


async def test_lone_surrogate_in_catch_up_page_loses_no_event(cluster, clock):
    peer = StubAgentXPeer()
    ids = peer.publish() + peer.publish(summary="cut \ud83d") + peer.publish()
    a = await start_follower(cluster, peer)
    assert (get_received_ids(a), a.get_events(id="e2")[0].summary) == (ids, "cut \ufffd")


async def test_an_upgrade_and_a_downgrade_are_each_one_restart(cluster, clock):
    peer = StubAgentXPeer()
    a = await start_follower(cluster, peer)
    async with simulate_outage(cluster):
        await cluster.start_node("b")
    async with simulate_outage(cluster):
        await cluster.serve_routes("b", peer.routes)
        ids = peer.publish()
    assert a.get_feed_changes() == ["down", "up", "gap"] * 2
    assert get_received_ids(a)[-1:] == ids


async def test_a_malformed_event_is_one_gap_however_often_the_link_breaks(cluster, clock):
    peer = StubAgentXPeer()
    peer.publish()
    a = await start_follower(cluster, peer)
    peer.publish(at="garbage")
    await cluster.wait_for_convergence()
    for _ in range(2):
        async with simulate_outage(cluster):
            pass
    assert a.get_feed_changes() == ["gap", "down", "up", "down", "up"]


@pytest.mark.parametrize("evicts_rest", [False, True])
async def test_page_that_is_cut_at_the_gap_limit_loses_nothing_silently(cluster, clock, evicts_rest):
    peer, ids = StubAgentXPeer(), []
    for _ in range(MAX_GAP_COUNT + 15):
        peer.publish(at="garbage")
        ids += peer.publish()
    a = await start_follower(cluster, peer)
    assert get_received_ids(a) != ids
    if evicts_rest:
        peer.ring = peer.ring[-1:]
    await trio.sleep(600)
    if evicts_rest:
        gap, last_event = a.get_events()[-2:]
        assert (gap.data["reason"], last_event.id) == ("unknown", ids[-1])
    else:
        assert (get_received_ids(a), a.get_feed_changes()) == (ids, ["gap"] * len(ids))


async def test_upgrade_during_a_catch_up_repeats_no_event(cluster, clock):
    upgraded = await cluster.start_node("upgraded", node={"name": "b"})
    ids = [event.id for event in await upgraded.publish(3)]
    peer, is_upgraded = StubAgentXPeer(), False

    async def get_recent(request):
        nonlocal is_upgraded
        if "origin" not in request.query:  # The anchor is still requested from AgentX.
            return await peer.routes["GET /events/recent"](request)
        response = await upgraded.get("/events/recent", **request.query)
        if not is_upgraded:
            is_upgraded = True
            cluster.nursery.start_soon(move_peer)
        return Response(response.status, response.headers, response.body)

    async def move_peer():
        await trio.sleep(0.1)
        await a.reload(mesh={"peers": [{"name": "b", "url": cluster.network.get_url("upgraded")}]})

    await cluster.serve_routes("b", peer.routes | {"GET /events/recent": get_recent})
    a = await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    assert [event.id for event in a.get_events(node="b", kind="status")] == ids
