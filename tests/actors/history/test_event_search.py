"""Tests of `/events/search` and `/events/names`, with and without a history."""

import pytest
import trio

from feedmesh.actors.history import event_search, names, search
from feedmesh.actors.store.store import build_statement
from tests.actors.cluster import get_ids
from tests.actors.history.test_history import start_node

with_and_without_history = pytest.mark.parametrize("history", [True, False])


async def search_all_pages(node, **query):
    ids, before = [], ""
    while before is not None:
        body = (await node.get("/events/search", **{"kind": "status", **query}, before=before)).json
        ids += get_ids(body["events"])
        before = body.get("next")
    return ids


async def get_last_gap_time(node, **query):
    return (await node.get("/events/search", **query)).json.get("lastGapAt")


@pytest.mark.parametrize("duration_s", [0, 1], ids=["one step for each request", "many steps"])
async def test_paging_returns_each_match_once_across_ring_disk_and_boots(
    cluster, clock, monkeypatch, duration_s
):
    monkeypatch.setattr(event_search, "MAX_SEARCH_DURATION_S", duration_s)
    monkeypatch.setattr(event_search, "MAX_STEP_EVENTS", 2)
    monkeypatch.setattr(event_search, "MAX_STEP_BYTES", 1500)
    monkeypatch.setattr(search, "MAX_CANDIDATES", 3)
    monkeypatch.setattr(search, "MAX_QUERY_POSITIONS", 25)
    a, published = await start_node(cluster), []
    for count in 7, 1, 1, 1, 1, 40, 2:
        published += await a.publish(count, rootId="R")
        await a.publish(count, kind="noise", type="noise")
        if count == 40:
            await a.restart()
    a.database.set_faults(full=True)  # The remaining pages are only in memory.
    for count in 1, 3, 1, 1, 8:
        published += await a.publish(count, rootId="R")
    assert a.node.history.catalog.uncommitted_pages
    expected = get_ids(published)[::-1]
    for query in (
        {"limit": 3},
        {"limit": 1000},
        {"limit": 11, "root": "R"},
        {"kind": "", "text": "STATUS event"},
    ):
        assert await search_all_pages(a, **query) == expected
    for index in 0, 6, 30, len(expected) - 1:
        body = (await a.get("/events/search", kind="status", before=expected[index])).json
        assert get_ids(body["events"]) == expected[index + 1 :][: len(body["events"])]
        assert body["events"] or "next" in body or index == len(expected) - 1
        assert get_ids((await a.get("/events/search", id=expected[index])).json["events"]) == [
            expected[index]
        ]
    for unknown_id in "unknown", str(a.node.history.get_cursor(0)):
        assert (await a.get("/events/search", id=unknown_id)).json == {"events": []}


@with_and_without_history
async def test_text_matches_any_field_in_any_case_and_short_words_only_whole_ids(cluster, clock, history):
    a = await start_node(cluster, history=history)
    [event] = await a.publish(kind="Deploy", summary="Größe", agentId="Bot", ref="PR 7", rootId="JIRA-42")
    for text in "deploy", "GRÖßE", "bot", "PR 7", "jira-42", "Jira", event.id, " größe  JIRA-42 ":
        assert await search_all_pages(a, kind="Deploy", text=text) == [event.id], text
    for text in "A-4", "größe absent":
        assert await search_all_pages(a, kind="Deploy", text=text) == [], text


@with_and_without_history
async def test_time_range_excludes_since_and_includes_until(cluster, clock, history):
    a, events = await start_node(cluster, history=history), []
    for _ in range(4):
        events += await a.publish()
        await trio.sleep(1)
    assert await search_all_pages(a, since=events[0].at, until=events[2].at) == [events[2].id, events[1].id]


@with_and_without_history
async def test_own_events_and_their_names_are_found_after_peer_traffic(cluster, clock, history):
    b, a = await start_node(cluster, "b"), await start_node(cluster, history=history, follows=["b"])
    await cluster.wait_for_convergence()
    [own] = await a.publish(kind="rare")
    from_peer = await b.publish(20)
    await cluster.wait_for_convergence()
    assert await search_all_pages(a, kind="", text="rare") == [own.id]
    assert await get_last_gap_time(a, kind="rare") is None
    assert await get_last_gap_time(a, kind="status") == (None if history else from_peer[0].at)
    body = (await a.get("/events/search", kind="rare", before=from_peer[0].id)).json
    assert get_ids(body["events"]) == [own.id]
    body = (await a.get("/events/names")).json
    assert ({"rare", "status"} <= set(body["kinds"]), body["nodes"]) == (True, ["a", "b"])


async def test_restart_with_no_history_is_a_gap_and_ends_paging(cluster, clock):
    a = await start_node(cluster, history=False)
    await a.publish(3)
    before = (await a.get("/events/search", limit=1)).json["next"]
    await a.restart()
    restart_time = a.get_timestamp()
    await a.publish(3)
    assert (await a.get("/events/search", before=before)).json == {"events": [], "lastGapAt": restart_time}
    assert await get_last_gap_time(a, since=restart_time) is None


async def test_damaged_page_and_retention_are_gaps_and_expired_names_are_dropped(cluster, clock):
    a = await start_node(cluster, history={"retention": "1h"})
    [expired] = await a.publish(kind="expired")
    assert "expired" in (await a.get("/events/names")).json["kinds"]
    await trio.sleep(2 * 3600)
    [damaged] = await a.publish(kind="damaged")
    position = a.node.ring.position
    await a.publish(10)
    await a.node.store.write(
        build_statement("UPDATE history_pages SET body = x'00' WHERE page = ?", position)
    )
    assert await get_last_gap_time(a, kind="expired") == expired.at
    assert await get_last_gap_time(a, kind="damaged") == damaged.at
    assert await get_last_gap_time(a, kind="status") is None
    assert "expired" not in (await a.get("/events/names")).json["kinds"]


async def test_names_are_read_from_disk_and_limited_to_the_most_recent(cluster, clock, monkeypatch):
    monkeypatch.setattr(names, "MAX_NAMES", 3)
    monkeypatch.setattr(names, "MAX_QUERY_POSITIONS", 4)
    a = await start_node(cluster)
    for kind in "k1", "k2", "k3", "k4":
        await a.publish(6, kind=kind)
    assert (await a.get("/events/names")).json == {"kinds": ["k2", "k3", "k4"], "nodes": ["a"]}


async def test_response_with_much_data_ends_early_with_a_cursor(cluster, clock, monkeypatch):
    monkeypatch.setattr(event_search, "_MAX_DATA_BYTES", 1000)
    a = await start_node(cluster)
    published = await a.publish(3, data={"text": "x" * 2000})
    assert len((await a.get("/events/search")).json["events"]) == 1
    assert await search_all_pages(a) == get_ids(published)[::-1]


@pytest.mark.parametrize(
    "query", [{"since": "monday"}, {"until": "1"}, {"text": "x" * 201}, {"id": "x", "kind": "y"}]
)
async def test_invalid_query_is_400_and_names_the_parameter(cluster, clock, query):
    response = await (await start_node(cluster)).get("/events/search", **query)
    assert (response.status, f"`{next(iter(query))}`" in response.json["error"]) == (400, True)
