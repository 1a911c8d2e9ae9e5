"""Tests of `GET /events`: the envelope stream and the legacy stream."""

import json

import pytest
import trio

from feedmesh.actors import readers
from feedmesh.actors.events.sse import SseParser
from feedmesh.actors.server.routes import streams
from feedmesh.transport import Request
from tests.actors.cluster import get_ids


def get_ids_and_gap_reasons(frames):
    return [json.loads(frame.data).get("id") or json.loads(frame.data)["reason"] for frame in frames]


async def fetch_current_cursor(node):
    async with node.open_stream(format="envelope") as stream:
        return (await stream.read_frames(1))[0].id.decode()


async def test_the_stream_opens_as_agentx_expects_and_every_frame_carries_a_cursor(cluster, clock):
    a = await cluster.start_node()
    async with a.open_stream(format="envelope", kind="status") as stream:
        assert {
            "x-agentx-feed": "1",
            "x-feedmesh-feed": "1",
            "x-accel-buffering": "no",
        }.items() <= stream.response.headers.items()
        [event] = await a.publish(summary="a\nevent: gap\n\n<script>")
        await a.publish(kind="other")
        opening, frame, ping = await stream.read_frames(3)
    assert (opening.comment, frame.event, ping.comment) == (b"feed a", b"envelope", b"ping")
    assert (opening.event, opening.data) == (b"cursor", b"")  # some clients ignore an `id:` with no data
    assert json.loads(frame.data)["summary"] == event.summary
    first = int(opening.id.split(b".")[1])
    assert [int(f.id.split(b".")[1]) - first for f in (frame, ping)] == [1, 2]
    assert trio.current_time() == pytest.approx(15)


async def test_percent_signs_are_preserved_and_frame_positions_are_consecutive(cluster, clock):
    a = await cluster.start_node()
    summaries = ["100%", "%d of %s", "%%", "%(id)b \\n%", "%"]
    for summary in summaries:
        a.bus.publish("status", "%d", summary)
    await a.bus.flush()
    async with a.open_stream(format="envelope", type="%d", cursor="start") as stream:
        frames = (await stream.read_frames(1 + len(summaries)))[1:]
    assert [json.loads(frame.data)["summary"] for frame in frames] == summaries
    positions = [int(frame.id.split(b".")[1]) for frame in frames]
    assert positions == list(range(positions[0], positions[0] + len(summaries)))


async def test_resume_replays_then_streams_live_and_header_overrides_query(cluster, clock):
    a = await cluster.start_node()
    await a.publish()
    cursor = await fetch_current_cursor(a)
    missed = await a.publish(3)
    async with a.open_stream({"last-event-id": cursor}, format="envelope", cursor="start") as stream:
        live = await a.publish()
        assert get_ids_and_gap_reasons((await stream.read_frames(5))[1:]) == get_ids(missed + live)


async def test_gap_frame_replaces_evicted_events_except_for_start_cursor(cluster, clock):
    a = await cluster.start_node(events={"ringSize": 2})
    cursor = await fetch_current_cursor(a)
    retained = (await a.publish(5))[3:]
    for requested_cursor, expected in (
        (cursor, ["evicted"]),
        ("boot", ["evicted"]),
        ("start", []),
        ("other.9", ["restarted"]),
    ):
        async with a.open_stream(format="envelope", cursor=requested_cursor) as stream:
            assert get_ids_and_gap_reasons(
                (await stream.read_frames(3 + len(expected)))[1:]
            ) == expected + get_ids(retained)


async def test_evicting_only_skipped_events_causes_no_gap(cluster, clock):
    a = await cluster.start_node(events={"ringSize": 2})
    cursor = await fetch_current_cursor(a)
    await a.publish(50, type="task:step")
    matching = await a.publish()
    async with a.open_stream(format="envelope", origin="local", skip="task:step", cursor=cursor) as stream:
        assert get_ids_and_gap_reasons((await stream.read_frames(2))[1:]) == get_ids(matching)


async def test_eviction_during_slow_replay_sends_gap_mid_stream(cluster, clock):
    a = await cluster.start_node(events={"ringSize": 20_000})
    old = await a.publish(20_000, summary="x" * 200)
    async with a.open_stream(format="envelope", kind="status", cursor="start") as stream:
        await trio.sleep(1)
        await a.reload(events={"ringSize": 3})
        received = []
        while old[-1].id not in received:
            received += get_ids_and_gap_reasons(frame for frame in await stream.read_frames(1) if frame.data)
    gap_index = received.index("evicted")
    assert gap_index > 0
    assert received == [*get_ids(old[:gap_index]), "evicted", *get_ids(old[-3:])]


async def test_stalled_reader_is_disconnected_without_delaying_others(cluster, clock, monkeypatch):
    monkeypatch.setattr(readers, "MAX_BACKLOG_BYTES", 200_000)
    a = await cluster.start_node()
    async with (
        a.open_stream(format="envelope", kind="status"),
        a.open_stream(format="envelope", kind="status") as healthy,
    ):
        await healthy.read_frames(1)
        for _ in range(40):
            events = await a.publish(200, summary="x" * 200)
            assert get_ids_and_gap_reasons(await healthy.read_frames(200)) == get_ids(events)
            assert a.node.readers.backlog_bytes <= 400_000
        assert (a.node.readers.count, a.node.readers.lag_disconnect_count) == (1, 1)


@pytest.mark.parametrize("cursor", ["nonsense", "a.1\nevent: x", "{boot}.999"])
async def test_cursor_that_the_node_never_sent_is_rejected(cluster, clock, cursor):
    a = await cluster.start_node()
    assert (
        await a.get("/events", format="envelope", cursor=cursor.format(boot=a.node.ring.boot))
    ).status == 400


async def test_streams_over_the_limit_are_rejected_until_one_closes(cluster, clock, monkeypatch):
    monkeypatch.setattr(readers, "MAX_STREAMS", 1)
    a = await cluster.start_node()
    async with a.open_stream() as stream:
        await stream.read_frames(1)
        assert (await a.get("/events", format="envelope")).status == 503
    await cluster.wait_for_convergence()
    assert await fetch_current_cursor(a)


WORK_SETTINGS = {
    "agents": {"echo": {"builtin": "echo"}},
    "node": {"defaultAgent": "echo"},
    "workflows": {
        "one": {"steps": [{"userTask": "Sign", "assignedTo": ["kim"]}]},
        "two": {"steps": [{"emit": "done"}]},
    },
}


async def collect_legacy_frames(cluster, **query):
    """Trigger each kind of event, and return the legacy stream's frames after the opening one."""

    async def emit_step(task):
        task.step("private")
        return ""

    a = await cluster.start_node(**WORK_SETTINGS, functions={"stepper": emit_step})
    async with a.open_stream(**query) as stream:
        [first] = await stream.read_frames(1)
        assert (first.event, json.loads(first.data)) == (
            b"status",
            {"node": "a", "agents": 2, "active": [], "mesh": []},
        )
        await a.post("/workflows/one/runs")
        await a.post("/workflows/two/runs")
        await cluster.wait_for_convergence()
        await a.post("/channels/chat/messages", chatId=5, id="m", sender="kim", text="private")
        await a.post("/task", agent="stepper", message="private")
        await a.post("/mesh/announce", text="not here")
        await a.publish(summary="hello")
        frames = []
        while (frame := (await stream.read_frames(1))[0]).data:
            assert b"private" not in frame.data
            frames.append((frame.event.decode(), json.loads(frame.data)))
    return frames


async def test_the_legacy_stream_sends_each_kind_with_its_own_fields(cluster, clock):
    frames = await collect_legacy_frames(cluster)
    assert all({"id", "at", "kind", "rootId", "node"} <= fields.keys() for _, fields in frames)
    first = dict(reversed(frames))
    assert first.keys() == {"run", "task", "signal", "channel", "status"}
    assert {"workflowId": "one", "phase": "created"}.items() <= first["run"].items()
    assert {"phase": "created", "title": "Sign", "assignedTo": ["kim"]}.items() <= first["task"].items()
    assert {"name": "done", "scope": "global", "workflowId": "two"}.items() <= first["signal"].items()
    assert {"channel": "chat", "direction": "in", "chatId": "5", "messageId": "m"}.items() <= first[
        "channel"
    ].items()
    assert first["status"]["message"].startswith("hello")
    step = dict(frames)["task"]
    assert step["kind"] == json.loads(step["message"])["kind"] == "task:step"
    assert step["time"] == json.loads(step["message"])["at"]


@pytest.mark.parametrize(
    ("query", "kinds"),
    [
        ({"type": "signal,status"}, ["signal", "status"]),
        ({"actor": "kim"}, ["task"]),
        ({"actor": "lee"}, []),
        ({"channel": "chat"}, ["channel", "channel"]),
        ({"channel": "mail"}, []),
        ({"workflow": "two"}, ["run", "signal", "run", "run", "channel", "channel", "status"]),
        ({"run": "other", "type": "run,task,status"}, ["status"]),
    ],
)
async def test_the_legacy_streams_filters_combine(cluster, clock, query, kinds):
    assert [kind for kind, _ in await collect_legacy_frames(cluster, **query)] == kinds


async def test_revoking_token_closes_only_its_streams(cluster, clock):
    b, a = await cluster.start_node("b"), await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    async with b.open_stream(format="envelope", kind="status") as local:
        await b.reload(auth={"token": "new"})
        events = await b.publish()
        assert get_ids_and_gap_reasons((await local.read_frames(2))[1:]) == get_ids(events)
    await cluster.wait_for_convergence()
    assert (a.get_events(kind="status"), a.get_feed_changes()) == ([], ["down"])


async def test_legacy_stream_opened_during_traffic_sends_payload_fields_in_every_frame(cluster, clock):
    a = await cluster.start_node()
    fields = {"runId": "r", "workflowId": "w", "phase": "ok"}
    response = streams.stream_legacy_events(
        a.node.state,
        a.node.access,
        a.node.readers,
        a.node.peers,
        Request("GET", "/events", {}, {}, "127.0.0.1", {}, None),
    )
    a.bus.emit("run", fields)  # after the handler has returned, and before its stream starts
    await a.bus.flush()
    sent = []

    async def send(chunk):
        sent.extend(SseParser().feed(chunk))

    cluster.nursery.start_soon(response.body, send)
    await cluster.wait_for_convergence()
    a.bus.emit("run", fields)
    await cluster.wait_for_convergence()
    assert [json.loads(frame.data).get("runId") for frame in sent[1:]] == ["r"]
