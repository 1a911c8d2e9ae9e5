"""Agent subscriptions with each delivery mode: pull, digest and wake."""

import pytest
import trio

from tests.actors.cluster import get_ids


def build_agent_settings(*entries):
    return {"builtin": "echo", "subscriptions": list(entries)}


async def pull_page(node, **query):
    page = (await node.get("/agents/x/events", **query)).json
    return page | {"events": [event["id"] for event in page["events"]]}


@pytest.mark.parametrize("events_per_checkpoint", [7, 5000])
async def test_paging_with_next_returns_each_match_once(cluster, clock, monkeypatch, events_per_checkpoint):
    monkeypatch.setattr("feedmesh.actors.history.reader.MAX_STEP_EVENTS", events_per_checkpoint)
    a = await cluster.start_node(
        agents={"x": build_agent_settings({"kinds": ["status"]}, {"kinds": ["never"]})}
    )
    page = await pull_page(a)
    assert (page["subscriptions"], page["events"]) == (2, [])
    events, received_ids = await a.publish(120), []
    await a.publish(kind="other", type="other")
    while (page := await pull_page(a, since=page["next"], limit=999))["events"]:
        assert "gap" not in page
        assert len(page["events"]) <= 50
        received_ids += page["events"]
    assert received_ids == get_ids(events)
    assert (await pull_page(a, since=page["next"]))["next"] == page["next"]
    assert (await pull_page(a))["events"] == get_ids(events[-20:])
    assert (await pull_page(a, since=events[0].id, limit=2))["events"] == get_ids(events[1:3])
    assert (await pull_page(a, since="2001-01-01", limit=2))["events"] == get_ids(events[:2])
    assert (await a.get("/agents/nobody/events")).status == 404


async def test_pull_reports_gap_only_when_match_may_be_lost(cluster, clock):
    a = await cluster.start_node(
        agents={"x": build_agent_settings({"kinds": ["subscribed"]})}, events={"ringSize": 3}
    )
    since = (await pull_page(a))["next"]
    await a.publish(10)
    assert "gap" not in await pull_page(a, since=since)
    await a.publish(4, kind="subscribed")
    assert (await pull_page(a, since=since))["gap"]
    assert (await pull_page(a, since="2001-01-01"))["gap"]
    since = (await pull_page(a))["next"]
    await a.restart()
    after_restart = await pull_page(a, since=since)
    assert after_restart["gap"]
    assert "gap" not in await pull_page(a, since=after_restart["next"])


async def test_the_conditions_combine_and_own_events_are_hidden_unless_listed(cluster, clock):
    a = await cluster.start_node(
        agents={
            "x": build_agent_settings({"kinds": ["t"], "match": "FAIL"}, {"kinds": ["own"], "agents": ["x"]})
        }
    )
    expected = await a.publish(type="t", summary="it failed")
    await a.publish(type="t", summary="fine")
    await a.publish(type="t", summary="I failed", agentId="x")
    await a.publish(kind="own", agentId="y")
    expected += await a.publish(kind="own", agentId="x")
    assert (await pull_page(a))["events"] == get_ids(expected)


async def test_fresh_session_starts_with_digest_of_new_events(cluster, clock):
    a = await cluster.start_node(
        agents={"x": build_agent_settings({"kinds": ["status"], "delivery": "digest"}, {"kinds": ["pulled"]})}
    )

    async def run_task(chat):
        return (await a.post("/task", agent="x", message="hi", context={"chatId": chat})).json["content"]

    events = await a.publish(12)
    await a.publish(kind="pulled", type="pulled")
    title, *lines, overflow_line, _, message = (await run_task("one")).splitlines()
    assert (title, overflow_line, message) == (
        "Events since your last task:",
        "- and 2 more before these",
        "hi",
    )
    assert [line.partition("status: ")[2] for line in lines] == [event.summary for event in events[2:]]
    assert await run_task("two") == "hi"
    await a.publish()
    assert await run_task("one") == "hi"


WAKE = {"kinds": ["status"], "delivery": "wake"}


async def wait_for_started_tasks(cluster, node):
    await cluster.wait_for_convergence()
    return node.get_events(type="task:started", node=node.name)


async def test_wake_inherits_root_and_occurs_once_per_root_per_day_across_crash(cluster, clock):
    a = await cluster.start_node(agents={"x": build_agent_settings(WAKE)})
    first, _ = await a.publish(2, rootId="r")
    [started] = await wait_for_started_tasks(cluster, a)
    assert (started.root_id, started.parent_id) == ("r", first.id)
    await a.restart(crash=True, down_s=23 * 3600)
    await a.publish(rootId="r")
    assert len(await wait_for_started_tasks(cluster, a)) == 1
    assert a.log[-1] == "wake of x skipped: already in this root"
    await trio.sleep(2 * 3600)
    await a.publish(rootId="r")
    assert len(await wait_for_started_tasks(cluster, a)) == 2


async def test_wake_waits_for_agent_whose_queue_is_full(cluster, clock):
    async def sleep_ten_seconds(task):
        await trio.sleep(10)
        return ""

    settings = {"subscriptions": [WAKE], "maxConcurrent": 1, "maxQueued": 0}
    a = await cluster.start_node(agents={"x": settings}, functions={"x": sleep_ten_seconds})
    await a.publish(3)
    await trio.sleep(30)
    assert len(await wait_for_started_tasks(cluster, a)) == 3


async def test_expired_wake_records_are_deleted_despite_short_uptime(cluster, clock):
    a = await cluster.start_node(agents={"x": build_agent_settings(WAKE)})
    for root in "old", "new":
        await a.restart(down_s=25 * 3600)
        await a.publish(rootId=root)
        await cluster.wait_for_convergence()
    assert await a.database.query("SELECT root_id FROM wake_marks", ()) == [("new",)]


async def test_agent_is_not_woken_by_own_event_or_in_root_it_participated_in(cluster, clock):
    a = await cluster.start_node(agents={"x": build_agent_settings(WAKE)})
    await a.publish(agentId="x", rootId="own")
    await a.post("/task", agent="x", message="m", rootId="worked")
    await a.restart()
    await a.publish(rootId="own")
    await a.publish(rootId="worked")
    assert [started.summary for started in await wait_for_started_tasks(cluster, a)] == [
        "started on api default"
    ]


async def test_hourly_limit_uses_sliding_window_and_survives_crash(cluster, clock):
    a = await cluster.start_node(agents={"x": build_agent_settings(WAKE | {"maxPerHour": 2})})
    await a.publish(50)
    assert len(await wait_for_started_tasks(cluster, a)) == 2
    assert a.node.services.wakes.skip_counts == {("x", "hourly limit reached"): 48}
    assert a.log == ["wake of x skipped: hourly limit reached (48 times)"]
    await a.restart(crash=True, down_s=3500)
    await a.publish()
    assert len(await wait_for_started_tasks(cluster, a)) == 2
    await trio.sleep(100)
    await a.publish()
    assert len(await wait_for_started_tasks(cluster, a)) == 3


async def test_a_peers_event_wakes_only_a_subscription_that_names_the_peer(cluster, clock):
    b = await cluster.start_node("b")
    a = await cluster.start_node(
        follows=["b"],
        agents={"x": build_agent_settings(WAKE), "y": build_agent_settings(WAKE | {"nodes": ["b"]})},
    )
    await b.publish()
    assert [started.agent_id for started in await wait_for_started_tasks(cluster, a)] == ["y"]


async def test_mutual_wakes_of_two_agents_terminate(cluster, clock):
    on_tasks = {"kinds": ["task:completed"], "delivery": "wake"}
    a = await cluster.start_node(
        agents={"x": build_agent_settings(on_tasks), "y": build_agent_settings(on_tasks)}
    )
    await a.post("/task", agent="x", message="m")
    assert [started.agent_id for started in await wait_for_started_tasks(cluster, a)] == ["x", "y"]


@pytest.mark.parametrize(("entry", "wake_count"), [({}, 0), ({"node": "prod"}, 1)])
async def test_peer_wakes_agent_only_under_its_listed_name(cluster, clock, entry, wake_count):
    prod = await cluster.start_node("prod")
    a = await cluster.start_node(
        mesh={"peers": [{"name": "guest", "url": cluster.network.get_url("prod"), **entry}]},
        agents={"x": build_agent_settings({"kinds": ["k"], "nodes": ["prod"], "delivery": "wake"})},
    )
    await cluster.wait_for_convergence()
    await prod.publish(kind="k")
    await cluster.wait_for_convergence()
    assert (len(a.get_events(kind="k")), len(a.get_events(type="task:started"))) == (1, wake_count)
    assert any("peer guest publishes as prod" in line for line in a.log) == (not entry)
