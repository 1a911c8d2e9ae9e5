"""The channels between the actors: backpressure, ordering, and a reader that joins between two stages."""

import json

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from feedmesh.actors.events.payloads import FeedChanged
from feedmesh.actors.readers import ReaderRegistry
from feedmesh.actors.ring import Ring


def delay_actor(monkeypatch, actor_class, gate):
    """Make the actor wait for `gate` after it has received a message, and before it handles it."""
    run = actor_class.run

    class DelayedInbox:
        def __init__(self, inbox):
            self._inbox = inbox

        def __enter__(self):
            pass

        def __exit__(self, *_):
            self._inbox.close()

        def __aiter__(self):
            return self

        async def __anext__(self):
            message = await anext(self._inbox)
            async with gate:
                return message

    monkeypatch.setattr(actor_class, "run", lambda self, inbox, *rest: run(self, DelayedInbox(inbox), *rest))


async def test_public_bus_has_only_the_documented_methods(cluster, clock):
    a = await cluster.start_node()
    names = {name for name in dir(a.node.bus) if not name.startswith("_")}
    assert names == {"publish", "publish_many", "emit", "flush", "subscribe", "stream", "on"}


async def test_inbox_is_bounded_and_flush_covers_its_deliveries(cluster, clock, monkeypatch):
    gate = trio.Lock()
    delay_actor(monkeypatch, Ring, gate)
    a = await cluster.start_node()
    to_bus, seen = a.node._channels.to_bus, []
    await a.bus.flush()
    a.bus.subscribe(seen.append)
    async with gate:
        for number in range(66):  # one in the ring's task, one in the bus's, and 64 in the buffer
            to_bus.send_nowait([FeedChanged(str(number), "up")])
            await wait_all_tasks_blocked()
        with pytest.raises(trio.WouldBlock):
            to_bus.send_nowait([])
        assert seen == []
    await a.bus.flush()
    assert [event.data["peer"] for event in seen] == [str(number) for number in range(66)]


async def test_follower_blocked_by_a_full_inbox_loses_nothing(cluster, clock, monkeypatch):
    b = await cluster.start_node("b")
    gate = trio.Lock()
    delay_actor(monkeypatch, Ring, gate)
    a = await cluster.start_node("a", follows=["b"])
    await trio.sleep(5)
    [stored_position] = await a.disk.query("SELECT * FROM places", ())
    async with gate:
        for _ in range(66):
            a.node._channels.to_bus.send_nowait([])
            await wait_all_tasks_blocked()
        await b.publish(3, kind="k")
        await trio.sleep(200)  # longer than the idle timeout
        assert await a.disk.query("SELECT * FROM places", ()) == [stored_position]
    await cluster.wait_for_convergence()
    assert len(a.get_events(kind="k")) == 3
    assert a.get_events(type="feed:down") == []


async def test_reader_that_joins_before_a_broadcast_gets_each_event_once(cluster, clock, monkeypatch):
    gate = trio.Lock()
    delay_actor(monkeypatch, ReaderRegistry, gate)
    a = await cluster.start_node()
    async with a.open_stream(format="envelope", kind="k") as early:
        await early.read_frames(1)
        await gate.acquire()
        a.bus.publish("k", "t", "stored but not broadcast")
        await trio.sleep(20)  # A heartbeat's cursor must not pass that event.
        async with a.open_stream(format="envelope", kind="k", cursor="start") as late:
            await late.read_frames(1)
            gate.release()
            a.bus.publish("k", "t", "live")
            heartbeat, *early_frames = await early.read_frames(3)
            assert heartbeat.id != early_frames[0].id
            for frames in early_frames, await late.read_frames(2):
                summaries = [json.loads(frame.data)["summary"] for frame in frames]
                assert summaries == ["stored but not broadcast", "live"]


async def test_heartbeats_before_a_broadcast_have_each_readers_own_cursor(cluster, clock, monkeypatch):
    gate = trio.Lock()
    delay_actor(monkeypatch, ReaderRegistry, gate)
    a = await cluster.start_node()
    async with a.open_stream(format="envelope", kind="k") as early, gate:
        [early_opening] = await early.read_frames(1)
        a.bus.publish("k", "t", "stored but not broadcast")
        await trio.sleep(1)
        async with a.open_stream(format="envelope", kind="k") as late:
            late_opening, late_heartbeat = await late.read_frames(2)
            [early_heartbeat] = await early.read_frames(1)
    assert early_heartbeat.id == early_opening.id != late_opening.id == late_heartbeat.id
