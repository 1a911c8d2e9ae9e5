"""A node's own losses reach every reader that could have matched the lost events."""

import json

import pytest
import trio

from feedmesh.actors.events.gaps import Gap
from feedmesh.actors.readers import ReaderRegistry
from feedmesh.transport.memory import Network, Proxy
from tests.actors.client.test_client import connect_client, get_client_link
from tests.actors.cluster import read_for

with_and_without_history = pytest.mark.parametrize("history", [False, True])


def make_agent(messages):
    async def record_message(task):
        messages.append(task.message)
        return ""

    return record_message


def subscribe_agent(delivery, **fields):
    return {"subscriptions": [{"kinds": ["vote"], "delivery": delivery, **fields}]}


async def start_pair(cluster, **config):
    b = await cluster.start_node("b", events={"ringSize": 5})
    a = await cluster.start_node("a", **{"follows": ["b"]} | config)
    await cluster.wait_for_convergence()
    return a, b


async def lose_votes(cluster, a, b, count=20):
    """Make `b` publish `count` votes while it is stopped from sending, so that `a` gets only the newest 5."""
    peers = a.config["mesh"]
    await a.reload(mesh={"peers": []})
    await trio.sleep(1)
    await b.publish(count, kind="vote")
    await trio.sleep(1)
    await a.reload(mesh=peers)
    await cluster.wait_for_convergence()


def describe_events(events):
    return [
        f"{event.reason} {event.peer}" if isinstance(event, Gap) else event.kind
        for event in events
        if event.kind == "vote" or event.type == "feed:gap"
    ]


@pytest.mark.parametrize("has_websocket", [True, False])
@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"kind": "vote"}, ["upstream b", *["vote"] * 5]),
        ({}, ["upstream b", *["vote"] * 5]),
        ({"node": "b", "skip": "feed:gap"}, ["upstream b", *["vote"] * 5]),
        ({"root": "other"}, ["upstream b"]),
        ({"node": "c"}, []),
        ({"node": "a"}, ["mesh"]),
    ],
)
async def test_python_readers_get_one_gap(cluster, clock, has_websocket, filters, expected):
    if not has_websocket:
        get_client_link(cluster).add_proxy(Proxy(status=400, path="/events/ws"))
    a, b = await start_pair(cluster)
    stream, received = a.bus.stream(**filters), []
    a.bus.subscribe(received.append)
    async with connect_client(cluster) as client, client.follow(**filters) as live:
        await lose_votes(cluster, a, b)
        assert describe_events(await read_for(live)) == expected
        assert describe_events(await read_for(client.follow(cursor="start", **filters))) == expected
    assert describe_events(await read_for(stream)) == expected
    assert describe_events(received) == ["upstream b", *["vote"] * 5]


async def test_gap_frame_is_repeated_only_until_the_cursor_has_passed_it(cluster, clock):
    a, b = await start_pair(cluster, events={"history": True})
    await lose_votes(cluster, a, b)
    await a.restart()
    async with a.open_stream(format="envelope", kind="vote", cursor="start") as stream:
        _, gap, vote = await stream.read_frames(3)
    assert (gap.event, json.loads(gap.data)) == (b"gap", {"reason": "upstream", "peer": "b"})
    async with a.open_stream(format="envelope", kind="vote", cursor=gap.id.decode()) as stream:
        assert (await stream.read_frames(2))[1] == vote


async def test_replay_in_small_pages_sends_each_gap_frame_once(cluster, clock, monkeypatch):
    a, b = await start_pair(cluster, events={"history": True})
    await lose_votes(cluster, a, b)
    for send_bytes in range(50, 1500, 50):
        monkeypatch.setattr(ReaderRegistry, "_send_bytes", send_bytes)
        async with a.open_stream(format="envelope", type="feed:gap,status", cursor="start") as stream:
            frames = await stream.read_frames(4)
        assert [frame.event for frame in frames if frame.event != b"cursor"][:2] == [b"gap", b"envelope"]


async def test_gap_reaches_a_filter_on_the_name_that_the_peer_gives_itself(cluster, clock):
    a, b = await start_pair(cluster, mesh={"peers": [{"name": "alias", "url": Network.get_url("b")}]})
    stream = a.bus.stream(node="b")
    await lose_votes(cluster, a, b)
    assert describe_events(await read_for(stream))[0] == "upstream alias"


async def test_gap_is_not_passed_to_a_follower(cluster, clock):
    a, b = await start_pair(cluster)
    c = await cluster.start_node("c", follows=["a"])
    stream = c.bus.stream()
    await lose_votes(cluster, a, b)
    assert describe_events(await read_for(stream)) == ["mesh"]
    assert c.get_feed_changes() == []
    assert "gap" not in (await c.get("/events/recent", kind="vote")).json


@with_and_without_history
async def test_responses_report_a_gap_only_within_their_range(cluster, clock, history):
    agents = {"any": subscribe_agent("pull"), "other": subscribe_agent("pull", nodes=["c"])}
    a, b = await start_pair(cluster, events={"history": history}, agents=agents)
    [before], time_before = await a.publish(), a.get_timestamp()
    await lose_votes(cluster, a, b)
    [after], time_after = await a.publish(), a.get_timestamp()
    for path in "/events/recent", "/events/history", "/agents/any/events":
        query = {} if "agents" in path else {"kind": "vote"}
        for since in {}, {"since": before.id}, {"since": time_before}:
            page = (await a.get(path, **query, **since)).json
            assert ([event["kind"] for event in page["events"]], page.get("gap")) == (["vote"] * 5, True), (
                path
            )
        for since in after.id, time_after:
            assert "gap" not in (await a.get(path, **query, since=since)).json, path
    assert "gap" not in (await a.get("/events/recent", origin="local", since=before.id)).json
    assert "gap" not in (await a.get("/agents/other/events", since=before.id)).json


@with_and_without_history
async def test_range_that_ends_during_an_outage_has_a_gap(cluster, clock, history):
    a, b = await start_pair(cluster, events={"history": history})
    time_before = a.get_timestamp()
    await trio.sleep(1)
    await b.publish()
    await trio.sleep(1)
    time_during = a.get_timestamp()
    await lose_votes(cluster, a, b)
    assert (await a.get("/events/history", kind="vote", until=time_during)).json["gap"]
    assert "gap" not in (await a.get("/events/history", kind="vote", until=time_before)).json


@with_and_without_history
async def test_gap_is_found_after_its_catch_up_has_evicted_it(cluster, clock, history):
    a, b = await start_pair(cluster, events={"history": history, "ringSize": 4})
    assert (await a.get("/mesh")).json[0]["feed"]["lastGap"] is None
    await lose_votes(cluster, a, b)
    [gap] = a.get_events(type="feed:gap")
    if history:
        await a.publish(10)
        await a.restart()
    assert [event["id"] for event in (await a.get("/events/recent", type="feed:gap")).json["events"]] == [
        gap.id
    ]
    assert (await a.get("/mesh")).json[0]["feed"]["lastGap"] == gap.at


@with_and_without_history
@pytest.mark.parametrize("cause", ["eviction", "restart"])
async def test_query_by_time_has_every_match_or_a_gap(cluster, clock, history, cause):
    a = await cluster.start_node(
        events={"history": history, "ringSize": 5}, agents={"x": subscribe_agent("pull")}
    )
    time_before = a.get_timestamp()
    await trio.sleep(1)
    await a.publish(3, kind="vote")
    await trio.sleep(1)
    time_after = a.get_timestamp()
    await (a.publish(50) if cause == "eviction" else a.restart())
    for path, query in ("/events/recent", {"kind": "vote"}), ("/agents/x/events", {}):
        page = (await a.get(path, since=time_before, **query)).json
        assert (len(page["events"]), page.get("gap")) == ((3, None) if history else (0, True))
        if cause == "eviction":
            assert "gap" not in (await a.get(path, since=time_after, **query)).json


@with_and_without_history
@pytest.mark.parametrize("cause", ["eviction", "restart"])
async def test_digest_has_every_match_or_a_gap(cluster, clock, history, cause):
    messages = []
    a = await cluster.start_node(
        events={"history": history, "ringSize": 5},
        agents={"x": subscribe_agent("digest")},
        functions={"x": make_agent(messages)},
    )
    await a.publish(kind="vote")
    await a.post("/task", agent="x", message="first")
    await a.publish(3, kind="vote")
    await (a.publish(600) if cause == "eviction" else a.restart())
    await a.post("/task", agent="x", message="second", freshSession=True)
    assert (messages[1].count("vote/status"), "- gap: " in messages[1]) == (
        (3, False) if history else (0, True)
    )
    assert len((await a.get("/agents/x/events")).json["events"]) == (4 if history else 0)


async def test_digests_and_wakes_report_an_upstream_gap(cluster, clock):
    agents = {
        "digest": subscribe_agent("digest"),
        "remote": subscribe_agent("wake", nodes=["b"], match="no such summary"),
        "local": subscribe_agent("wake"),
    }
    messages = {name: [] for name in agents}
    a, b = await start_pair(
        cluster, agents=agents, functions={name: make_agent(messages[name]) for name in agents}
    )
    await lose_votes(cluster, a, b)
    await a.post("/task", agent="digest", message="go")
    assert (
        "- gap: some events may be missing, because this node missed events of peer b\n"
        in messages["digest"][0]
    )
    assert ["mesh/feed:gap: peer b gap" in message for message in messages["remote"]] == [True]
    assert messages["local"] == []


@with_and_without_history
@pytest.mark.parametrize("crash", [False, True])
async def test_queued_wakes_run_once_after_a_restart(cluster, clock, history, crash):
    started = []

    async def work(task):
        started.append(task.chat_id)
        await trio.sleep(10)
        return ""

    agents = {"x": subscribe_agent("wake") | {"maxConcurrent": 1}}
    a = await cluster.start_node(events={"history": history}, agents=agents, functions={"x": work})
    votes = await a.publish(3, kind="vote")
    await trio.sleep(1)
    await a.restart(crash=crash)
    await trio.sleep(60)
    await a.restart(crash=crash)
    await trio.sleep(60)
    assert started == [vote.id for vote in votes]


async def test_crash_between_an_event_and_its_wake_record_drops_no_wake(cluster, clock):
    messages = []
    a = await cluster.start_node(
        events={"history": True}, agents={"x": subscribe_agent("wake")}, functions={"x": make_agent(messages)}
    )
    await trio.sleep(1)
    a.database.commit_s = 1
    await a.publish(3, kind="vote")
    await a.restart(crash=True)
    assert messages == []
    await trio.sleep(60)
    assert len(messages) == len(set(messages)) == 3


@pytest.mark.parametrize("restarts", [False, True])
async def test_possible_loss_is_a_line_in_the_next_wake_only(cluster, clock, restarts):
    messages = []
    agents = {"x": subscribe_agent("wake", nodes=["b"])}
    a, b = await start_pair(
        cluster, events={"history": True}, agents=agents, functions={"x": make_agent(messages)}
    )
    await b.restart()
    await trio.sleep(30)
    if restarts:
        await a.restart()
    await b.publish(2, kind="vote")
    await trio.sleep(30)
    assert ["missed events of peer b" in message for message in messages] == [True, False]
