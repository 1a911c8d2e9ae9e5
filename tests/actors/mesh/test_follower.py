"""Tests the follower against misbehaving peers. Faults between real nodes are in `scenarios/`."""

import pytest
import trio

from feedmesh.actors.feed.delivery import MAX_GAP_COUNT
from feedmesh.transport.memory import Network
from tests.actors.mesh.stub_peers import (
    FEED_HEADERS,
    OPENING_FRAME,
    RESUMABLE_HEADERS,
    SSE_HEADERS,
    encode_frame,
    make_envelope,
    make_response_handler,
    make_stream_handler,
)

LEGACY_FRAME = b'event: status\ndata: {"node":"b"}\n\n'


async def start_follower(cluster, handler, **config):
    await cluster.serve_routes("b", {"GET /events": handler})
    a = await cluster.start_node(follows=["b"], **config)
    await cluster.wait_for_convergence()
    return a


async def never_respond(request):
    await trio.sleep_forever()


async def get_feed_status(node):
    return (await node.get("/mesh")).json[0]["feed"]


async def test_malformed_frames_emit_one_gap_between_adjacent_events(cluster, clock):
    malformed_frame = b"event: envelope\ndata: {nope\n\n"
    lone_surrogate_frame = encode_frame(make_envelope("2", summary="cut \ud83d"))
    a = await start_follower(
        cluster,
        make_stream_handler(
            RESUMABLE_HEADERS,
            OPENING_FRAME
            + encode_frame(make_envelope("1"))
            + malformed_frame
            + malformed_frame
            + lone_surrogate_frame,
        ),
    )
    assert [e.summary for e in a.get_events()] == [
        "1",
        "peer b gap: it sent an event that could not be read",
        "cut \ufffd",
    ]
    assert a.node.peers.followers["b"].malformed_count == 2
    assert any("could not be read" in line for line in a.log)


async def test_gap_rate_is_limited_and_no_event_or_gap_is_skipped(cluster, clock):
    count = MAX_GAP_COUNT + 20
    events = [{} if n % 2 else make_envelope(str(n)) for n in range(2 * count)]
    frames = [b"id: boot.%d\n%b" % (n + 1, encode_frame(event)) for n, event in enumerate(events)]

    async def resume_stream(request):
        position = int(request.query["cursor"].partition(".")[2] or 0)
        opening = b": feed b\nid: boot.%d\n\n" % position
        return await make_stream_handler(RESUMABLE_HEADERS, opening + b"".join(frames[position:]))(request)

    a = await start_follower(cluster, resume_stream)
    await trio.sleep(60)
    assert MAX_GAP_COUNT < len(a.get_events(type="feed:gap")) < MAX_GAP_COUNT + 10
    await trio.sleep(600)
    expected = ["feed:gap" if n % 2 else str(n) for n in range(2 * count)]
    assert [event.id if event.node == "b" else event.type for event in a.get_events()] == expected


async def test_relayed_skipped_and_unknown_frames_are_ignored(cluster, clock):
    others = [
        make_envelope("1", node="c"),
        make_envelope("2", node="a"),
        make_envelope("3", type="task:step"),
    ]
    frames = [
        *map(encode_frame, others),
        b"event: later\ndata: x\n\n",
        encode_frame(make_envelope("4", kind="custom")),
    ]
    a = await start_follower(cluster, make_stream_handler(RESUMABLE_HEADERS, OPENING_FRAME, *frames))
    assert [event.id for event in a.get_events()] == ["4"]


async def test_oversized_frame_closes_connection(cluster, clock):
    await cluster.serve_routes(
        "b", {"GET /events": make_stream_handler(RESUMABLE_HEADERS, OPENING_FRAME, b"data: " + b"x" * 70_000)}
    )
    a = await cluster.start_node(follows=["b"])
    await trio.sleep(0.1)
    assert a.get_events()[0].summary == "peer b unreachable: it sent a frame of more than 64 KiB"


@pytest.mark.parametrize(
    ("handler", "reason"),
    [
        (
            make_response_handler(200, b"<html>Log in</html>", {"content-type": "text/html"}),
            "not with an event stream",
        ),
        (make_response_handler(401, b"secret body"), "401"),
        (make_response_handler(502), "HTTP 502"),
        (make_response_handler(200, b"", FEED_HEADERS), "closed before its opening"),
        (make_stream_handler(SSE_HEADERS, OPENING_FRAME), "lacks the x-agentx-feed header"),
        (make_stream_handler(RESUMABLE_HEADERS, b": hello\n\n"), "does not open with the node's name"),
        (make_stream_handler(RESUMABLE_HEADERS, b": feed b\n\n"), "no cursor"),
        (make_stream_handler(RESUMABLE_HEADERS), "a proxy may be holding it back"),
        (make_stream_handler(RESUMABLE_HEADERS, b": feed a\nid: x.0\n\n"), "named a, like this node"),
        (never_respond, "no answer within 10s"),
    ],
)
async def test_invalid_response_emits_one_feed_down_with_reason(cluster, clock, handler, reason):
    a = await start_follower(cluster, handler)
    await trio.sleep(300)
    [down] = a.get_events()
    assert down.type == "feed:down"
    assert reason in down.summary
    assert "secret" not in down.summary
    assert a.log == [down.summary.replace("unreachable", "down")]
    assert (await get_feed_status(a))["state"] == "down"


async def test_follower_backs_off_when_peer_repeatedly_closes_stream(cluster, clock):
    handler = make_stream_handler(RESUMABLE_HEADERS, OPENING_FRAME, then=trio.lowlevel.checkpoint)
    a = await start_follower(cluster, handler)
    await trio.sleep(300)
    assert len(handler.calls) < 20
    assert (a.get_events(), a.log) == ([], ["peer b up"])


async def test_follower_reconnects_after_idle_timeout_without_emitting_events(cluster, clock):
    handler = make_stream_handler(RESUMABLE_HEADERS, OPENING_FRAME)
    a = await start_follower(cluster, handler)
    await trio.sleep(100)
    assert handler.calls == pytest.approx([0, 45, 90], abs=0.1)
    assert a.get_events() == []


async def test_old_peer_is_logged_once_and_retried_every_ten_minutes(cluster, clock):
    handler = make_stream_handler(SSE_HEADERS, LEGACY_FRAME)
    a = await start_follower(cluster, handler)
    await trio.sleep(700)
    cluster.network.get_link("a", "b").reset()
    await trio.sleep(600)
    cluster.network.heal()
    assert handler.calls == pytest.approx([0, 600], abs=0.1)
    assert (a.get_events(), (await get_feed_status(a))["state"]) == ([], "old")
    [line] = a.log
    assert line.startswith("peer b not followed")

    b = await cluster.start_node("b")
    events = await b.publish()
    await trio.sleep(600)
    assert (a.get_events(kind="status"), a.get_feed_changes()) == (events, [])


async def test_feed_up_follows_feed_down_across_old_state(cluster, clock):
    a = await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    await cluster.serve_routes("b", {"GET /events": make_stream_handler(SSE_HEADERS, LEGACY_FRAME)})
    await trio.sleep(60)
    assert a.get_feed_changes() == ["down"]
    await cluster.start_node("b")
    await trio.sleep(600)
    assert a.get_feed_changes() == ["down", "up"]


@pytest.mark.parametrize(("published", "expected"), [(2, ["down", "up"]), (9, ["down", "up", "gap"])])
async def test_first_connection_after_feed_down_emits_gap_only_if_events_were_evicted(
    cluster, clock, published, expected
):
    cluster.network.get_link("a", "b").reset()
    a, b = await cluster.start_node(follows=["b"]), await cluster.start_node("b", events={"ringSize": 5})
    events = await b.publish(published)
    await cluster.wait_for_convergence()
    cluster.network.heal()
    await trio.sleep(60)
    assert (a.get_feed_changes(), a.get_events(kind="status")) == (expected, events[-5:])


async def test_first_connection_replays_retained_events_without_feed_events(cluster, clock):
    b = await cluster.start_node("b", events={"ringSize": 5})
    events = await b.publish(9)
    a = await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    assert (a.get_feed_changes(), a.get_events(kind="status")) == ([], events[-5:])


async def test_one_node_listed_twice_is_followed_once(cluster, clock):
    b = await cluster.start_node("b")
    a = await cluster.start_node(
        mesh={"peers": [{"name": name, "url": Network.get_url("b") + "/"} for name in ("twin", "b")]}
    )
    events = await b.publish()
    await trio.sleep(100)
    assert a.get_events(kind="status") == events
    assert [e.summary for e in a.get_events(type="feed:down")] == [
        "peer twin unreachable: it is named b, like peer b"
    ]


async def test_renaming_peer_in_config_causes_no_duplicates(cluster, clock):
    b, a = await cluster.start_node("b"), await cluster.start_node(follows=["b"])
    events = await b.publish()
    await cluster.wait_for_convergence()
    await a.reload(mesh={"peers": [{"name": "bee", "url": Network.get_url("b")}]})
    events += await b.publish()
    await cluster.wait_for_convergence()
    await a.restart()
    await cluster.wait_for_convergence()
    assert (a.get_events(kind="status"), a.get_feed_changes()) == (events, [])
    assert [e.summary for e in a.get_events() if e.type in ("added", "removed")] == [
        "peer b removed",
        "peer bee added",
    ]


async def test_a_peer_that_restarts_under_another_name_is_followed_under_it(cluster, clock):
    b, a = await cluster.start_node("b"), await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    b.config["node"] = {"name": "z"}
    await b.restart()
    events = await b.publish()
    await trio.sleep(60)
    assert (a.get_events(kind="status", node="z"), a.get_feed_changes()) == (events, ["down", "up", "gap"])


async def test_disabling_feed_preserves_cursor_and_feed_down_state(cluster, clock):
    b, a = await cluster.start_node("b"), await cluster.start_node(follows=["b"])
    events = await b.publish()
    await cluster.wait_for_convergence()
    cluster.network.get_link("a", "b").reset()
    await cluster.wait_for_convergence()
    mesh = a.config["mesh"]
    await a.reload(mesh=mesh | {"feed": {"enabled": False}})
    assert (await get_feed_status(a))["state"] == "off"
    cluster.network.heal()
    events += await b.publish()
    await trio.sleep(100)
    assert a.get_events(kind="status") == events[:1]
    await a.reload(mesh=mesh)
    await cluster.wait_for_convergence()
    assert (a.get_events(kind="status"), a.get_feed_changes()) == (events, ["down", "up"])


async def test_feed_continues_while_disk_is_full_and_saves_position_afterwards(cluster, clock):
    b, a = await cluster.start_node("b"), await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    a.database.full = True
    events = await b.publish(3)
    await cluster.wait_for_convergence()
    assert a.get_events(kind="status") == events
    assert sum("cannot save" in line for line in a.log) == 1
    a.database.full = False
    await cluster.wait_for_convergence()
    await a.restart(crash=True)
    await cluster.wait_for_convergence()
    assert a.get_events(kind="status") == events


async def test_health_probe_emits_recovered_skills_changed_and_lost_on_third_failure(cluster, clock):
    b, a = (
        await cluster.start_node("b"),
        await cluster.start_node(follows=["b"], mesh={"feed": {"enabled": False}}),
    )
    await cluster.wait_for_convergence()
    await b.reload(agents={"x": {"builtin": "echo"}})
    await trio.sleep(60)
    [peer] = (await a.get("/mesh")).json
    assert (peer["healthy"], peer["node"], peer["skills"][0]["id"]) == (True, "b", "x")
    await b.stop()
    await trio.sleep(120)
    assert a.get_event_types() == ["recovered", "skills-changed"]
    await trio.sleep(60)
    assert [e.summary for e in a.get_events()][-1] == "peer b lost"


async def test_a_peer_that_starts_late_is_healthy_as_soon_as_its_feed_opens(cluster, clock):
    a = await cluster.start_node(follows=["b"])
    await trio.sleep(0.1)
    await cluster.start_node("b")
    await cluster.wait_for_convergence()
    assert a.get_event_types(node="a") == ["feed:down", "feed:up", "recovered"]


async def test_a_reload_shortens_the_health_and_heartbeat_intervals_at_once(cluster, clock):
    b = await cluster.start_node("b", mesh={"feed": {"heartbeat": "1h"}})
    a = await cluster.start_node(follows=["b"], mesh={"healthCheck": {"interval": "1h"}})
    await cluster.wait_for_convergence()
    await b.reload(agents={"x": {"builtin": "echo"}}, mesh={"feed": {"heartbeat": 1}})
    await a.reload(mesh=a.config["mesh"] | {"healthCheck": {"interval": 5}})
    await trio.sleep(10)
    assert a.get_event_types(node="a") == ["recovered", "skills-changed"]
    assert a.node.runtime.now() - a.node.peers.followers["b"].last_received_at <= 1
