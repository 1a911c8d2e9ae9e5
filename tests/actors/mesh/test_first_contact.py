"""A follower never forgets that it has contacted a peer, whatever happens to its first commits."""

import pytest
import trio

pytestmark = pytest.mark.parametrize("history", [False, True])


async def add_peer(cluster, node, name):
    await node.reload(mesh={"peers": [{"name": name, "url": cluster.network.get_url(name)}]})


async def test_first_cursor_that_was_not_saved_is_a_gap(cluster, clock, history):
    a = await cluster.start_node("a", follows=["b"], events={"history": history})
    await cluster.wait_for_convergence()
    a.database.set_faults(full=True)
    b = await cluster.start_node("b")
    published = await b.publish()
    await trio.sleep(10)
    assert a.get_events(kind="status") == published
    await a.stop(crash=True)
    await b.publish()
    await b.restart()
    a.database.set_faults()
    await a.start()
    await cluster.wait_for_convergence()
    await a.restart()
    await cluster.wait_for_convergence()
    assert [event.data["reason"] for event in a.get_events(type="feed:gap")] == ["unknown"]


async def test_new_peer_is_contacted_only_once_that_can_be_stored(cluster, clock, history):
    a, b = await cluster.start_node("a", events={"history": history}), await cluster.start_node("b")
    published = await b.publish()
    a.database.set_faults(full=True)
    await add_peer(cluster, a, "b")
    await trio.sleep(10)
    assert a.get_events(kind="status") == []
    a.database.set_faults()
    await trio.sleep(10)
    assert (a.get_events(kind="status"), a.get_feed_changes()) == (published, [])


async def test_clean_restart_before_first_contact_is_no_gap(cluster, clock, history):
    b = await cluster.start_node("b", events={"history": True})
    published = await b.publish()
    await b.stop()
    a = await cluster.start_node("a", follows=["b"], events={"history": history})
    await cluster.wait_for_convergence()
    await a.restart()
    await b.start()
    await trio.sleep(40)
    assert a.get_events(kind="status") == published
    assert "gap" not in a.get_feed_changes()
