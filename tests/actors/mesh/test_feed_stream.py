"""How a follower's stream divides its reads, and counts the memory of a catch-up."""

from types import SimpleNamespace

import pytest
import trio

from feedmesh.actors import feed
from feedmesh.actors.mesh.feed_stream import SseFeedStream
from tests.actors.mesh.stub_peers import RESUMABLE_HEADERS, StubAgentXPeer


async def test_large_read_of_tiny_frames_is_parsed_in_steps_with_no_loss():
    cursors = [f"b.{position}" for position in range(20_000)]
    reads = [b"", "".join(f"id: {cursor}\n\n" for cursor in cursors).encode()]

    async def receive():
        return reads.pop()

    stream = SseFeedStream(SimpleNamespace(status=200, headers=RESUMABLE_HEADERS, receive=receive), 0)
    batches = []
    while isinstance(result := await stream.read_frames(), feed.FramesReceived):
        batches.append(result.frames)
    assert max(map(len, batches)) <= 2500
    assert [frame.cursor for batch in batches for frame in batch] == cursors


@pytest.fixture
async def agentx_peer(cluster):
    peer = StubAgentXPeer()
    peer.publish(1000, summary="x" * 200)  # a catch-up of 300 KB, and over 1 MB once it is decoded
    return peer


@pytest.mark.parametrize("is_abandoned", [False, True])
async def test_large_catch_up_is_counted_until_dispatched_or_abandoned(
    cluster, clock, agentx_peer, is_abandoned
):
    async def handle_health(request):
        await trio.sleep(3)
        return await agentx_peer.routes["GET /health"](request)

    await cluster.serve_routes("b", agentx_peer.routes | {"GET /health": handle_health})
    a = await cluster.start_node(follows=["b"])
    budget, dispatch_sizes = a.node.runtime.budgets.peer_responses, []
    commit = a.database.commit

    async def record_commit(transactions):
        dispatch_sizes.append(budget.used_bytes)
        return await commit(transactions)

    await trio.sleep(2)
    assert budget.used_bytes > 1_000_000
    a.database.commit = record_commit
    if is_abandoned:
        await a.reload(mesh={"peers": []})
    await trio.sleep(5)
    assert len(a.get_events(kind="status")) == (0 if is_abandoned else 1000)
    assert is_abandoned or max(dispatch_sizes) > 1_000_000
    assert budget.used_bytes == 0


async def test_catch_up_whose_events_do_not_fit_is_fetched_again_later(cluster, clock, agentx_peer):
    await cluster.serve_routes("b", agentx_peer.routes)
    a = await cluster.start_node(follows=["b"])
    budget = a.node.runtime.budgets.peer_responses
    with budget.reserve_bytes("another peer") as reservation:
        reservation.set_size(budget.limit_bytes - 1_000_000)
        await trio.sleep(20)
        assert (a.get_feed_changes(), a.get_events(kind="status")) == (["down"], [])
    await trio.sleep(40)
    assert len(a.get_events(kind="status")) == 1000
    assert budget.used_bytes == 0
