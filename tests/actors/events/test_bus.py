"""Tests for the bus: publishing, validation, lineage, subscribers and streams."""

import re
import uuid
from uuid import UUID

import pytest
import trio

import feedmesh
from feedmesh.actors.events import bus, stream
from feedmesh.actors.events.payloads import Status


async def test_publish_returns_complete_envelope_synchronously(cluster, clock):
    a = await cluster.start_node()
    event = a.bus.publish(kind="status", type="status", summary=" two\nlines ")
    assert (event.node, event.summary, event.root_id) == ("a", "two lines", event.id)
    assert uuid.UUID(event.id).version == 4
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", event.at)


async def test_root_id_is_inherited_by_child_tasks_only(cluster, clock):
    a = await cluster.start_node()

    async def run_entry_point(name):
        async def publish_later():
            await trio.sleep(1)
            a.bus.publish("status", name, "later")

        with feedmesh.new_root():
            a.bus.publish("status", name, "first")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(publish_later)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run_entry_point, "x")
        nursery.start_soon(run_entry_point, "y")
    await a.bus.flush()
    for name in "xy":
        first, later = a.get_events(type=name)
        assert later.root_id == first.root_id == first.id


async def test_event_published_by_subscriber_has_triggering_event_as_parent(cluster, clock):
    a = await cluster.start_node()
    a.bus.subscribe(lambda event: event.type == "ping" and a.bus.publish("status", "pong", ""))
    [ping] = await a.publish(type="ping")
    await a.bus.flush()
    [pong] = a.get_events(type="pong")
    assert (pong.root_id, pong.parent_id) == (ping.root_id, ping.id)


async def test_subscriber_exception_is_isolated_and_unsubscribe_stops_delivery(cluster, clock):
    a = await cluster.start_node()
    await a.bus.flush()
    received = []
    a.bus.subscribe(lambda event: 1 / 0)
    unsubscribe = a.bus.subscribe(received.append)
    events = await a.publish(2)
    unsubscribe()
    await a.publish()
    assert received == events
    assert sum("ZeroDivisionError" in line for line in a.log) == 3


async def test_listeners_get_the_whole_payload_and_the_envelope_only_a_summary(cluster, clock):
    a = await cluster.start_node()
    received = []
    a.bus.on("task:completed", received.append)
    fields = {"taskId": "t", "agentId": "x", "status": "ok", "durationMs": 5, "content": "the answer"}
    envelope = a.bus.emit("task:completed", fields)
    assert received[0].content == "the answer"
    assert (envelope.summary, envelope.ref, envelope.agent_id) == ("completed in 5ms", "t", "x")
    assert a.bus.emit("status", Status("hello")).summary == "hello"


async def test_invalid_arguments_raise_in_the_caller(cluster, clock):
    a = await cluster.start_node()

    async def async_subscriber(event): ...

    with pytest.raises(ValueError, match="`kind` must be a string of 1 to 40"):
        a.bus.publish("k" * 41, "t", "")
    with pytest.raises(ValueError, match="`ref` must be"):
        a.bus.publish("k", "t", "", ref="\ud83d")
    with pytest.raises(ValueError, match="only the node"):
        a.bus.publish("mesh", "feed:up", "")
    with pytest.raises(ValueError, match="task:completed"):
        a.bus.on("task:done", print)
    with pytest.raises(TypeError, match="must be synchronous"):
        a.bus.subscribe(async_subscriber)
    with pytest.raises(ValueError, match=r"\$\[1\]"):
        await a.bus.publish_many([{"kind": "k", "type": "t", "summary": ""}, {"kind": "k"}])
    await a.bus.flush()
    assert a.get_events() == []


@pytest.mark.parametrize("field", ["kind", "type", "agentId", "ref", "rootId", "parentId"])
async def test_lone_surrogate_is_rejected_in_name_and_replaced_in_summary(cluster, clock, field):
    a = await cluster.start_node()
    event = {"kind": "k", "type": "t", "summary": "\ud83d"}
    with pytest.raises(ValueError, match=r"must be a string|surrogates"):
        await a.bus.publish_many([event, event | {field: "\ud83d"}])
    await a.bus.publish_many([event, feedmesh.Draft("k", "t", "whole", "x", "r", "root", "parent")])
    await a.bus.flush()
    assert [(e.summary, e.agent_id, e.ref, e.parent_id) for e in a.get_events()] == [
        ("\ufffd", None, None, None),
        ("whole", "x", "r", "parent"),
    ]


class StrSubclass(str):
    """A subclass of `str`, like those of numpy and markupsafe."""

    __slots__ = ()


@pytest.mark.parametrize("field", ["kind", "type", "summary", "agentId", "ref", "rootId", "parentId"])
async def test_str_subclass_is_published_as_builtin_str(cluster, clock, field):
    a = await cluster.start_node()
    event = dict.fromkeys(("kind", "type", "summary"), "x") | {field: StrSubclass("x")}
    await a.bus.publish_many([event])
    a.bus.publish(**{re.sub("Id$", "_id", name): value for name, value in event.items()})
    await a.bus.flush()
    assert [it[field] for it in (await a.get("/events/recent", kind="x")).json["events"]] == ["x", "x"]


async def test_agent_may_return_str_subclass(cluster, clock):
    async def run_agent(_task):
        return StrSubclass("done")

    a = await cluster.start_node(functions={"x": run_agent})
    assert (await a.post("/task", agent="x", message="go")).json["content"] == "done"


async def test_ids_are_uuids_that_never_repeat(cluster, clock):
    a = await cluster.start_node()
    ids = [event.id for event in await a.publish(1234)]
    assert ids == sorted(set(ids)) == [str(UUID(id_)) for id_ in ids]


async def test_publish_raises_past_the_limit_and_publish_many_waits_instead(cluster, clock, monkeypatch):
    monkeypatch.setattr(bus, "MAX_PENDING", 50)
    monkeypatch.setattr(bus, "OUTBOX_HIGH_WATER_MARK", 10)
    a = await cluster.start_node()
    await a.bus.flush()
    for _ in range(50):
        a.bus.publish("k", "t", "")
    with pytest.raises(feedmesh.BusFull, match="publish_many"):
        a.bus.publish("k", "t", "")
    await a.publish(500)
    assert len(a.get_events()) == 550


async def test_publish_raises_past_the_limit_on_pending_data(cluster, clock, monkeypatch):
    monkeypatch.setattr(bus, "MAX_PENDING_DATA_BYTES", 15_000)
    a, data = await cluster.start_node(), {"text": "x" * 10_000}
    a.bus.publish("k", "t", "", data=data)
    with pytest.raises(feedmesh.BusFull, match="`data` is pending"):
        a.bus.publish("k", "t", "", data=data)
    await a.bus.flush()
    a.bus.publish("k", "t", "", data=data)


async def test_publishing_on_a_stopped_node_raises(cluster, clock):
    a = await cluster.start_node()
    await a.stop()
    with pytest.raises(trio.ClosedResourceError):
        a.bus.publish("k", "t", "")


async def test_a_stream_yields_the_matches_from_its_creation(cluster, clock):
    a = await cluster.start_node()
    await a.publish(kind="matching")
    with a.bus.stream(kind="matching") as events:
        await a.publish(kind="other")
        expected = await a.publish(2, kind="matching")
    assert [event async for event in events] == expected


async def test_lagging_stream_raises_after_yielding_buffered_events(cluster, clock, monkeypatch):
    monkeypatch.setattr(stream, "MAX_BUFFERED_EVENTS", 5)
    a = await cluster.start_node()
    events = a.bus.stream(kind="status")
    buffered = await a.publish(6)
    await a.publish()
    assert [await anext(events) for _ in buffered] == buffered
    with pytest.raises(feedmesh.Lagged):
        await anext(events)


async def test_garbage_collected_stream_unsubscribes(cluster, clock):
    a = await cluster.start_node()
    before = len(a.bus._bus._batch_subscribers)
    a.bus.stream()
    assert len(a.bus._bus._batch_subscribers) == before


async def test_emit_rejects_payload_that_is_not_json_serializable(cluster, clock):
    a = await cluster.start_node()
    with pytest.raises(TypeError, match="object"):
        a.bus.emit("status", {"message": "x", "meta": {"thing": object()}})
