"""Tests of the routes for publishing, recent events, announcements, the agent card and reload."""

import pytest

EVENT = {"kind": "status", "type": "status", "summary": "hello"}


async def fetch_summaries(node, /, **query):
    return [event["summary"] for event in (await node.get("/events/recent", **query)).json["events"]]


async def test_a_published_event_can_be_read_as_soon_as_it_is_acknowledged(cluster, clock):
    a = await cluster.start_node()
    [id_] = (
        await a.post("/events/publish", **EVENT, agentId="x", ref="r", rootId="root", parentId="p")
    ).json["ids"]
    [event] = (await a.get("/events/recent", kind="status")).json["events"]
    assert event == EVENT | {
        "id": id_,
        "node": "a",
        "at": event["at"],
        "agentId": "x",
        "ref": "r",
        "rootId": "root",
        "parentId": "p",
    }


@pytest.mark.parametrize(
    ("body", "expected_error"),
    [
        ({"events": [EVENT, {"kind": "k"}]}, "$.events[1]"),
        ({"events": [EVENT, EVENT | {"kind": "mesh"}]}, "only the node"),
        ({"events": [EVENT] * 10_001}, "10,000"),
        (EVENT | {"type": "t" * 81}, "80"),
        ({}, "kind"),
        ([], "object"),
        (b"{nope", "malformed"),
        (b'{"x":' + b"[" * 100 + b"]" * 100 + b"}", "64 levels"),
    ],
)
async def test_invalid_publish_reports_the_cause_and_publishes_nothing(cluster, clock, body, expected_error):
    a = await cluster.start_node()
    response = await a.send_request("POST", "/events/publish", body)
    assert response.status == 400
    assert expected_error in response.json["error"]
    assert a.get_events() == []


async def test_recent_filters_combine(cluster, clock):
    a, b = await cluster.start_node("a", follows=["b"]), await cluster.start_node("b")
    for summary, fields in {
        "one": {"kind": "k", "type": "t"},
        "two": {"kind": "l", "type": "u", "agentId": "x"},
    }.items():
        await a.post("/events/publish", summary=summary, rootId=summary, **fields)
    await b.post("/events/publish", kind="k", type="t", summary="three")
    await cluster.wait_for_convergence()
    assert await fetch_summaries(a, kind="k,l") == ["one", "two", "three"]
    assert await fetch_summaries(a, kind="k, l", origin="local") == ["one", "two"]
    assert await fetch_summaries(a, kind="k,l", skip="t") == ["two"]
    assert (
        await fetch_summaries(a, agent="x")
        == await fetch_summaries(a, root="two")
        == await fetch_summaries(a, type="u")
        == ["two"]
    )
    assert (
        await fetch_summaries(a, kind="k", node="b")
        == await fetch_summaries(a, kind="k,l", limit=1)
        == ["three"]
    )
    for ignored in "0", "-1", "abc", "", "nan", "inf":
        assert len(await fetch_summaries(a, kind="k,l", limit=ignored)) == 3


async def test_since_returns_later_events_and_reports_gap_and_omitted_count(cluster, clock):
    a = await cluster.start_node(events={"ringSize": 5})
    events = await a.publish(8)

    async def fetch_recent(**query):
        body = (await a.get("/events/recent", **query)).json
        return body | {"events": [event["id"] for event in body["events"]]}

    ids = [event.id for event in events]
    assert await fetch_recent(since=ids[5]) == {"events": ids[6:]}
    assert (
        await fetch_recent(since=ids[0])
        == await fetch_recent(since="unknown")
        == {"events": ids[3:], "gap": True}
    )
    assert await fetch_recent(since=ids[3], limit=1) == {"events": ids[7:], "omitted": 3}
    assert await fetch_recent(since=events[0].at) == {"events": []}
    assert await fetch_recent(since="2001-01-01") == {"events": ids[3:], "gap": True}
    assert (
        len((await a.send_request("GET", "/events/recent?since=2027-01-15T09:59:00+02:00")).json["events"])
        == 5
    )


async def test_announcement_author_becomes_agent_id_or_summary_prefix(cluster, clock):
    a = await cluster.start_node(agents={"coder": {}})
    by_agent = (await a.post("/mesh/announce", text="hi", by="coder")).json
    assert (by_agent["ok"], by_agent["event"]["agentId"], by_agent["event"]["summary"]) == (
        True,
        "coder",
        "hi",
    )
    by_name = (await a.post("/mesh/announce", text="x" * 2000, by=" ops ")).json["event"]
    assert by_name["summary"] == "ops: " + "x" * 274 + "…"
    assert by_name["rootId"] == by_name["id"]
    assert "agentId" not in by_name


@pytest.mark.parametrize("text", [" \n", 7, None, "x" * 2001])
async def test_an_announcement_needs_text_within_the_limit(cluster, clock, text):
    a = await cluster.start_node()
    assert (await a.post("/mesh/announce", text=text)).status == 400
    assert a.get_events() == []


async def test_agent_card_lists_only_agents_that_accept_tasks(cluster, clock):
    a = await cluster.start_node(agents={"reader": {}, "echo": {"builtin": "echo"}})
    card = (await a.get("/.well-known/agent-card.json")).json
    assert (card["name"], card["skills"]) == (
        "a",
        [{"id": "echo", "name": "echo", "description": "", "tags": []}],
    )


async def test_a_reload_applies_the_ring_size_and_the_token_and_names_what_needs_a_restart(cluster, clock):
    a = await cluster.start_node()
    await a.publish(5)
    response = await a.reload(events={"ringSize": 2}, auth={"token": "new"}, node={"name": "z"})
    assert response.json == {"ok": True, "needsRestart": ["node"]}
    recent_response = await a.send_request(
        "GET", "/events/recent", headers={"authorization": "Bearer new"}, from_remote_host=True
    )
    assert [event["node"] for event in recent_response.json["events"]] == ["a", "a"]


async def test_caller_cannot_publish_events_that_look_like_the_nodes_own(cluster, clock):
    a = await cluster.start_node()
    for name in "run completed", "task submitted", "signal emitted", "audit x", "custom task:completed":
        kind, type_ = name.split()
        response = await a.post("/events/publish", kind=kind, type=type_, summary="s")
        assert (response.status, "reserved" in response.json["error"]) == (400, True)
    assert (await a.post("/events", name="task:completed")).status == 400
    assert a.get_events() == []
    assert (await a.post("/events/publish", kind="task", type="assigned", summary="s")).status == 200
