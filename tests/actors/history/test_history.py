"""The history across restarts, as followers, streams and `/events/history` see it."""

from functools import partial

import pytest
import trio

from feedmesh.actors import readers
from feedmesh.actors.events.envelope import Draft
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.feed import Cursor
from feedmesh.actors.history import TimeRange, writer
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.store.store import build_statement
from feedmesh.sim.world.disk import Disk
from tests.actors.cluster import get_ids


async def start_node(cluster, name="a", history=True, **config):
    return await cluster.start_node(name, events={"ringSize": 5, "history": history}, **config)


async def read_history(node, **query):
    """Return the ids of the stored `status` events, and whether the response has a gap."""
    body = (await node.get("/events/history", **{"kind": "status", "limit": 10_000, **query})).json
    return get_ids(body["events"]), body.get("gap", False)


@pytest.mark.parametrize("crash", [False, True])
async def test_follower_gets_each_event_once_after_both_nodes_restart(cluster, clock, crash):
    a, b = await start_node(cluster), await start_node(cluster, "b", follows=["a"])
    published = await a.publish(20)
    await trio.sleep(0.1)  # less than the interval at which a node with no history saves its cursors
    await b.stop(crash=crash)
    for count in 1200, 0, 7:
        published += await a.publish(count)
        await a.restart(crash=crash)
    await b.start()
    await cluster.wait_for_convergence()
    assert b.get_events(kind="status") == published
    assert "gap" not in b.get_feed_changes()
    assert await read_history(b) == (get_ids(published), False)


async def test_reader_misses_no_event_of_a_batch_that_is_dispatched_in_parts(cluster, clock):
    a = await start_node(cluster)
    reader = a.node.history.open_reader(Filter(kinds=frozenset({"status"})), a.node.history.cursor)
    part_sizes, received = [], []
    a.node._bus.subscribe_to_batches(lambda part: part_sizes.append(len(part)))
    published = [a.bus.publish("status", "status", "event", data={"number": n}) for n in range(3100)]
    while len(part_sizes) < 16 or not reader.is_at_end:
        await reader.wait_for_events()
        received += (await reader.read_page()).batch.envelopes
    assert received == published
    assert max(part_sizes) == 200


async def test_ring_is_reloaded_at_boot(cluster, clock):
    a = await start_node(cluster)
    await a.publish(20)
    await cluster.wait_for_convergence()
    published = await a.publish(20)
    await a.restart(crash=True)
    recent = get_ids((await a.get("/events/recent", kind="status")).json["events"])
    assert len(recent) >= 3
    assert recent == get_ids(published)[-len(recent) :]


async def test_history_is_paged_and_searched_by_id_time_and_root(cluster, clock):
    a = await start_node(cluster)
    first = await a.publish(700)
    await trio.sleep(1)
    start_time = a.get_timestamp()
    await a.restart()
    second = await a.publish(3, rootId=first[10].id) + await a.publish(600, agentId="bot")
    end_time = a.get_timestamp()
    await trio.sleep(1)
    ids = get_ids(first + second + await a.publish(9, type="rare"))

    paged, since = [], ""
    while (page := (await a.get("/events/history", kind="status", since=since, limit=333)).json)["events"]:
        paged, since = paged + get_ids(page["events"]), page["next"]
        assert "gap" not in page
    assert paged == ids
    assert await read_history(a, since=ids[123]) == (ids[124:], False)
    assert await read_history(a, since=start_time, until=end_time) == (get_ids(second), False)
    assert await read_history(a, root=first[10].id) == (get_ids([first[10], *second[:3]]), False)
    assert await read_history(a, agent="bot") == (get_ids(second[3:]), False)
    assert await read_history(a, skip="status") == (ids[-9:], False)
    assert await read_history(a, since="unknown-id") == (ids, True)
    assert await read_history(a, since="unknown.1") == (ids, True)
    assert (await a.get("/events/history", until="soon")).status == 400


async def test_recent_finds_an_id_that_only_the_history_has(cluster, clock):
    a = await start_node(cluster)
    ids = get_ids(await a.publish(50))
    await a.restart(crash=True)
    body = (await a.get("/events/recent", kind="status", origin="local", since=ids[9], limit=500)).json
    assert (get_ids(body["events"]), body.get("gap")) == (ids[10:], None)
    body = (await a.get("/events/recent", kind="status", since=ids[9], limit=30)).json
    assert (get_ids(body["events"]), body["omitted"]) == (ids[20:], 10)


@pytest.mark.parametrize("is_time", [False, True])
async def test_recent_does_not_read_the_disk_if_the_ring_alone_has_too_many_matches(
    cluster, clock, monkeypatch, is_time
):
    monkeypatch.setattr("feedmesh.actors.history.history.MAX_RANGE_LIMIT", 2)
    a = await start_node(cluster)
    ids = get_ids(await a.publish(50))
    monkeypatch.delattr("feedmesh.actors.history.reader.HistoryReader.read_stored_page")
    since = "2001-01-01" if is_time else ids[0]
    body = (await a.get("/events/recent", kind="status", since=since, limit=2)).json
    assert (get_ids(body["events"]), body["gap"]) == (ids[-2:], True)


async def test_event_is_not_visible_before_its_commit(cluster, clock):
    a = await start_node(cluster)
    await cluster.wait_for_convergence()
    a.database.set_faults(commit_s=2)
    seen = []
    a.bus.subscribe(seen.append)
    event = a.bus.publish("status", "status", "slow")
    await trio.sleep(1.9)
    assert (seen, await read_history(a)) == ([], ([], False))
    await a.bus.flush()
    assert seen == [event]


async def test_lagging_reader_continues_from_disk(cluster, clock, monkeypatch):
    monkeypatch.setattr(readers, "MAX_BACKLOG_BYTES", 10_000)
    a = await start_node(cluster)
    received, is_reading = [], trio.Event()

    async def send(chunks):
        await is_reading.wait()
        received.extend(b"".join(chunks).decode().split())

    def encode_page(page):
        return "".join(
            f"{it} " for it in [*filter(None, [page.gap]), *get_ids(page.batch.envelopes)]
        ).encode()

    event_filter = readers.Filter(kinds=frozenset({"status"}))
    cluster.nursery.start_soon(
        a.node.readers.serve_reader, event_filter, a.node.ring.cursor, encode_page, send, bool
    )
    published = [event for _ in range(20) for event in await a.publish(100)]
    assert a.node.readers.backlog_bytes <= 10_000
    is_reading.set()
    await trio.sleep(1)
    published += await a.publish(3)
    await trio.sleep(1)
    assert received == get_ids(published)


async def test_events_of_a_full_disk_are_stored_once_it_heals(cluster, clock):
    a, b = await start_node(cluster), await start_node(cluster, "b", follows=["a"])
    await cluster.wait_for_convergence()
    a.database.set_faults(full=True)
    published = await a.publish(30) + await a.publish(30)
    assert a.marker.text is None
    assert await read_history(a, since=published[0].id) == (get_ids(published[1:]), False)
    a.database.set_faults()
    await cluster.wait_for_convergence()
    await a.restart(crash=True)
    await trio.sleep(10)
    assert await read_history(a) == (get_ids(published), False)
    assert b.get_events(kind="status") == published
    assert "gap" not in b.get_feed_changes()


async def test_crash_on_a_full_disk_is_a_gap_at_the_end_of_that_boot(cluster, clock):
    a = await start_node(cluster)
    stored = await a.publish(3)
    cursor, start_time = str(a.node.ring.cursor), a.get_timestamp()
    a.database.set_faults(full=True)
    await trio.sleep(1)
    await a.publish(3)
    await a.stop(crash=True)
    a.database.set_faults()
    await a.start()
    await trio.sleep(1)
    restart_time = a.get_timestamp()
    await trio.sleep(1)
    later = get_ids(await a.publish(2))
    await a.restart()
    assert await read_history(a) == (get_ids(stored) + later, True)
    assert await read_history(a, since=cursor) == (later, True)
    assert await read_history(a, since=start_time) == (later, True)
    assert await read_history(a, since=restart_time) == (later, False)


async def test_events_beyond_the_memory_limit_are_a_gap(cluster, clock, monkeypatch):
    monkeypatch.setattr(writer, "MAX_UNCOMMITTED_PAGES", 4)
    a = await start_node(cluster)
    await cluster.wait_for_convergence()
    stored = get_ids(await a.publish(2))
    a.database.set_faults(full=True)
    ids = [event.id for _ in range(10) for event in await a.publish(10)]
    a.database.set_faults()
    await cluster.wait_for_convergence()
    await a.restart()
    assert await read_history(a) == (stored + ids[-30:], True)
    assert await read_history(a, since=ids[-30]) == (ids[-29:], False)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/events/publish", {"kind": "status", "type": "status", "summary": "refused"}),
        ("/events", {"name": "refused"}),
        ("/mesh/announce", {"text": "refused"}),
    ],
)
async def test_publish_is_refused_if_the_marker_cannot_be_deleted(cluster, clock, path, body):
    a = await start_node(cluster)
    await cluster.wait_for_convergence()
    a.database.set_faults(io_error=True)
    assert [(await a.post(path, **body)).status for _ in range(2)] == [503, 503]
    delayed = a.bus.publish("status", "status", "delayed")
    a.database.set_faults()
    await cluster.wait_for_convergence()
    assert a.get_events() == [delayed]
    assert (await a.post(path, **body)).status == 200


async def test_restored_backup_is_a_gap_and_repeats_nothing(cluster, clock):
    a, b = await start_node(cluster), await start_node(cluster, "b", follows=["a"])
    published = await a.publish(10)
    await cluster.wait_for_convergence()
    backup = Disk()
    a.disk.connection.backup(backup.connection)
    await a.restart()
    published += await a.publish(10)
    await trio.sleep(10)
    await a.stop()
    backup.connection.backup(a.disk.connection)  # The marker is left in place, and is ahead of the backup.
    await a.start()
    published += await a.publish(10)
    await trio.sleep(40)
    assert b.get_events(kind="status") == published
    assert b.get_feed_changes().count("gap") == 1


async def test_damaged_page_is_a_gap(cluster, clock):
    a = await start_node(cluster)
    ids = [event.id for _ in range(3) for event in await a.publish(10)]
    page = a.node.ring.position - 10
    a.disk.connection.execute("UPDATE history_pages SET body = x'00' WHERE page = ?", [page])
    assert await read_history(a) == (ids[:10] + ids[20:], True)


async def test_atomic_publish_applies_all_or_nothing(cluster, clock):
    a = await start_node(cluster)
    a.disk.connection.execute("CREATE TABLE counts (count)")
    arguments = [Draft("status", "status", "atomic")], [build_statement("INSERT INTO counts VALUES (1)")]
    a.database.set_faults(full=True)
    with pytest.raises(StoreError, match="full"):
        await a.node.history.publish_atomically(*arguments)
    a.database.set_faults()
    await cluster.wait_for_convergence()
    events = await a.node.history.publish_atomically(*arguments)
    await a.restart(crash=True)
    assert await read_history(a) == (get_ids(events), False)
    assert a.disk.connection.execute("SELECT * FROM counts").fetchall() == [(1,)]


async def test_expired_events_are_deleted_and_reported_to_readers_that_missed_them(cluster, clock):
    a = await start_node(cluster, history={"retention": "100s"})
    start_cursor, start_time = str(a.node.ring.cursor), a.get_timestamp()
    await trio.sleep(1)
    await a.publish(20)
    end_cursor = str(a.node.ring.cursor)
    await trio.sleep(60)
    kept = get_ids(await a.publish(20))
    await trio.sleep(60)
    for _ in range(2):
        assert await read_history(a) == (kept, False)
        assert await read_history(a, since=start_cursor) == (kept, True)
        assert await read_history(a, since=start_time) == (kept, True)
        assert await read_history(a, since=end_cursor) == (kept, False)
        assert await read_history(a, since=start_cursor, kind="other") == ([], False)
        await a.restart()
    await trio.sleep(200)
    for table in "pages", "keys", "terms", "segments":
        assert a.disk.connection.execute(f"SELECT count(*) FROM history_{table}").fetchone() == (0,)


@pytest.mark.parametrize("is_boot_known", [True, False])
async def test_ring_supplies_expired_events_and_their_eviction_is_a_new_gap(cluster, clock, is_boot_known):
    a = await start_node(cluster, history={"retention": "100s"})
    cursor = a.node.ring.cursor if is_boot_known else Cursor("unknown", 1)
    expired = await a.publish(20)
    await trio.sleep(200)
    reader = a.node.history.open_reader(Filter(kinds=frozenset({"status"})), cursor)
    assert (await reader.read_page()).gaps
    page = await reader.read_page(limit=1)
    assert (page.gaps, list(page.batch.envelopes)) == ([], [expired[-5]])
    await a.publish(20)
    assert (await reader.read_page()).gaps


async def test_search_without_matches_examines_no_page_and_retention_deletes_its_index(cluster, clock):
    a = await start_node(cluster, history={"retention": "100s"})
    for _ in range(100):
        await a.publish()
    connection, instructions = a.disk.connection, []
    connection.set_progress_handler(partial(instructions.append, 1), 1)
    assert await a.node.history._search.find_candidates(Filter(agent="x"), TimeRange(), 0, 100) == ([], 100)
    connection.set_progress_handler(None, 1)
    assert 0 < len(instructions) < 500  # each page would take about 30
    await trio.sleep(200)
    assert connection.execute("SELECT * FROM history_segment_keys").fetchall() == []


async def test_peer_traffic_evicts_no_own_event(cluster, clock):
    a = await start_node(cluster)
    b = await start_node(cluster, "b", history={"maxSize": "8KiB"}, follows=["a"])
    cursor = str(b.node.ring.cursor)
    own = get_ids(await b.publish(10))
    for _ in range(40):
        newest = await a.publish(20)
        await trio.sleep(0.1)
    assert b.disk.connection.execute("SELECT sum(stored_bytes) FROM history_pages").fetchone()[0] <= 8192
    assert await read_history(b, since=cursor, origin="local") == (own, False)
    ids, has_gap = await read_history(b, since=cursor)
    assert (ids[:10], ids[-20:], has_gap) == (own, get_ids(newest), True)
