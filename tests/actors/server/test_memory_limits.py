"""The limits on the total memory of streams, rings, decoded requests and peers' responses."""

import json
from contextlib import AsyncExitStack
from functools import partial

import pytest
import trio

from feedmesh.actors import readers
from feedmesh.actors.events import stream, window
from feedmesh.actors.events.decoding import MAX_REQUEST_VALUES
from feedmesh.actors.events.nesting import exceeds_value_count
from feedmesh.actors.server.routes import events
from feedmesh.transport.background import open_background_nursery


async def test_stalled_readers_with_distinct_filters_stay_within_budget(cluster, clock):
    a = await cluster.start_node()
    budget = a.node.runtime.budgets.streams
    budget.limit_bytes = 300_000
    async with AsyncExitStack() as stack:
        for number in range(5):
            await stack.enter_async_context(a.open_stream(format="envelope", type=f"t{number}"))
        healthy = await stack.enter_async_context(a.open_stream(format="envelope"))
        await healthy.read_frames(1)
        for number in range(100):
            published = await a.publish(100, type=f"t{number % 5}", summary="x" * 200)
            frames = await healthy.read_frames(100)
            assert [json.loads(frame.data)["id"] for frame in frames] == [event.id for event in published]
            assert budget.used_bytes <= budget.limit_bytes
        assert a.node.readers.lag_disconnect_count >= 4
    await trio.sleep(1)
    assert budget.used_bytes == 0


@pytest.mark.parametrize("copies_pages", [False, True])
async def test_stalled_sends_are_disconnected_once_they_fill_the_budget(cluster, clock, copies_pages):
    a = await cluster.start_node(events={"history": True})
    registry, budget, received = a.node.readers, a.node.runtime.budgets.streams, []
    budget.limit_bytes = 100_000

    def encode_page(page):
        return bytes(10_000 * len(page.batch))

    async def stall(chunks):
        await trio.sleep_forever()

    async def receive(chunks):
        received.extend(chunks)

    serve = partial(
        registry.serve_reader, readers.Filter(kinds=frozenset({"status"})), copies_pages=copies_pages
    )
    async with open_background_nursery() as nursery:
        nursery.start_soon(serve, a.node.ring.cursor, encode_page, receive, bool)
        for _ in range(20):  # Each reader stalls on another page.
            nursery.start_soon(serve, a.node.ring.cursor, encode_page, stall, bool)
            await trio.sleep(2)
            await a.publish()
            await trio.sleep(2)
            assert budget.used_bytes <= budget.limit_bytes
        assert sum(map(len, received)) == 20 * 10_000
        assert registry.lag_disconnect_count >= 10
    assert budget.used_bytes == 0


async def test_large_events_are_split_into_pages_in_replay_and_live(cluster, clock, monkeypatch):
    monkeypatch.setattr(readers, "MAX_SEND_BYTES", 30_000)
    a, page_sizes, received = await cluster.start_node(), [], []

    def encode_page(page):
        return b"".join(event.id.encode().ljust(10_000) for event in page.batch.envelopes)

    async def send(chunks):
        page_sizes.extend(map(len, chunks))
        received.extend(b"".join(chunks).decode().split())

    start, published = a.node.ring.cursor, await a.publish(20)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(a.node.readers.serve_reader, readers.Filter(), start, encode_page, send, bool)
        await trio.sleep(1)
        published += await a.publish(20)
        await trio.sleep(1)
        nursery.cancel_scope.cancel()
    assert received == [event.id for event in published]
    assert max(page_sizes) <= 30_000


async def test_ring_evicts_by_size_of_data_and_reports_gap(cluster, clock, monkeypatch):
    monkeypatch.setattr(window, "MIN_DATA_LIMIT_BYTES", 50_000)
    a = await cluster.start_node(events={"ringSize": 20})
    cursor = str(a.node.ring.cursor)
    published = await a.publish(10, data={"text": "x" * 12_000})
    recent = (await a.get("/events/recent", since=cursor)).json
    assert recent["gap"]
    assert [event["id"] for event in recent["events"]] == [event.id for event in published[-4:]]
    await a.publish(30)
    assert (len(a.node.ring.shared), a.node.ring.shared._data_bytes) == (20, 0)


async def test_bus_stream_lags_by_size_of_data(cluster, clock, monkeypatch):
    monkeypatch.setattr(stream, "MAX_BUFFERED_DATA_BYTES", 15_000)
    a = await cluster.start_node()
    with a.node.bus.stream(kind="status") as stalled, a.node.bus.stream(kind="status") as healthy:
        for _ in range(4):
            assert await a.publish(data={"text": "x" * 10_000}) == [await anext(healthy)]
        assert [(await anext(stalled)).kind for _ in range(2)] == ["status"] * 2
        with pytest.raises(stream.Lagged, match="unread `data`"):
            await anext(stalled)


@pytest.mark.parametrize("query", [{}, {"kind": "status"}, {"since": "2000-01-01T00:00:00Z"}, {"since": "x"}])
async def test_query_in_steps_gives_same_response(cluster, clock, monkeypatch, query):
    a = await cluster.start_node()
    await a.publish(50)
    expected = (await a.get("/events/recent", **query)).json
    a.node.ring.shared._reset_indexes()
    monkeypatch.setattr(window, "_EVENTS_PER_INDEX_STEP", 7)
    monkeypatch.setattr(events, "_EVENTS_PER_ENCODING_STEP", 7)
    assert (await a.get("/events/recent", **query)).json == expected
    assert len(expected["events"]) >= 50


async def test_request_with_too_many_values_is_rejected(cluster, clock):
    a = await cluster.start_node()
    body = b'{"events":[' + b"{}," * MAX_REQUEST_VALUES + b"{}]}"
    response = await a.send_request("POST", "/events/publish", body)
    assert (response.status, response.json) == (400, {"error": "JSON has more than 300,000 values"})


@pytest.mark.parametrize(
    ("value", "expected"), [([0] * 10, False), ([0] * 11, True), (['\\",[{' * 20, "\\"], False)]
)
def test_value_count_ignores_text_of_strings(value, expected):
    assert exceeds_value_count(json.dumps(value).encode(), 10) is expected
