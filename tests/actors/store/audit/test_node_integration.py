"""The audit log within a node: publishing on the bus, lifecycle records, store failures and retention."""

from contextlib import suppress
from functools import partial

import pytest
import trio

from feedmesh.actors.runtime import StoreError
from feedmesh.actors.store.audit import log, maintenance
from feedmesh.actors.store.audit.entries import Entry
from feedmesh.actors.store.store import MAX_SLOW_READS
from tests.actors.store.audit.api_helpers import (
    EVENT,
    count_events,
    list_events,
    send_post,
    write_batch,
    write_event,
)

SECRET = "for-your-eyes-only"


async def run_coder_agent(task):
    if "fail" in task.message:
        raise ValueError(SECRET)
    await trio.sleep(60 if "hang" in task.message else 1)
    return SECRET


def get_published_events(node):
    """Return the envelopes of the audit events that the test wrote."""
    return [event for event in node.get_events(kind="audit") if not event.type.startswith("system.")]


async def list_event_statuses(node, **query):
    await trio.sleep(1)
    return [f"{event['event']} {event['status']}" for event in reversed(await list_events(node, **query))]


# On the bus


async def test_a_stored_event_is_on_the_bus_and_reaches_a_peer_without_its_data(cluster, clock):
    a = await cluster.start_node()
    b = await cluster.start_node("b", follows=["a"])
    stored = await write_event(a, agentId="coder", data={"field": SECRET})
    [event] = (await a.get("/events/recent", type="skill.invoke")).json["events"]
    assert event.items() >= {"kind": "audit", "ref": stored["id"], "agentId": "coder"}.items()
    assert SECRET not in str(event)
    await cluster.wait_for_convergence()
    assert get_published_events(b) == get_published_events(a)
    assert await list_events(b, source="cli") == []


async def test_an_audit_event_can_wake_a_subscriber(cluster, clock):
    wake = {"subscriptions": [{"kinds": ["api.error"], "delivery": "wake"}]}
    a = await cluster.start_node(functions={"coder": run_coder_agent}, agents={"coder": wake})
    stored = await write_event(a, event="api.error")
    await cluster.wait_for_convergence()
    assert [event.root_id for event in a.get_events(type="task:started")] == [stored["id"]]


async def test_off_bus_event_names_are_not_published_until_setting_changes(cluster, clock):
    a = await cluster.start_node()
    names = ["tool.start", "tool.end", "api.request", "task.poll", "api.error"]
    await write_batch(a, [{"event": name} for name in names])
    assert [event.type for event in get_published_events(a)] == ["api.error"]
    await a.reload(audit={"offBus": ["api.error"]})
    await write_batch(a, [{"event": name} for name in names])
    assert [event.type for event in get_published_events(a)] == ["api.error", *names[:4]]
    assert await count_events(a, source="cli") == [(name, 2) for name in sorted(names)]


async def test_event_inherits_parent_root_across_off_bus_events_and_restarts(cluster, clock):
    a = await cluster.start_node()
    grandparent = await write_event(a)
    parent = await write_event(a, event="tool.start", parentEventId=grandparent["id"])
    await a.restart(crash=True)
    await write_batch(a, [{"parentEventId": parent["id"]}, {}])
    first, child, unrelated = get_published_events(a)
    assert (child.root_id, child.parent_id) == (first.root_id, parent["id"])
    assert unrelated.root_id != first.root_id


async def test_parent_may_be_any_bus_event_or_unknown_id(cluster, clock):
    a = await cluster.start_node()
    [parent] = await a.publish(rootId="the-root")
    parents = [parent.id, "unknown", "unknown", "x" * 300]
    await write_batch(a, [{"parentEventId": id_, "agentId": "y" * 300} for id_ in parents])
    assert [event.root_id for event in get_published_events(a)] == [
        "the-root",
        "unknown",
        "unknown",
        "x" * 200,
    ]
    assert {len(event.agent_id) for event in get_published_events(a)} == {200}


async def test_concurrent_writes_are_published_in_log_order(cluster, clock):
    a = await cluster.start_node()
    async with trio.open_nursery() as writers:
        for _ in range(50):
            writers.start_soon(write_event, a)
    assert [event.ref for event in get_published_events(a)] == [
        e["id"] for e in reversed(await list_events(a, source="cli"))
    ]


async def test_stored_events_are_published_in_order_when_writers_fail_or_are_cancelled(cluster, clock):
    a = await cluster.start_node()
    commit = a.database.commit

    async def cancel_writers_and_fail_every_third(transactions):
        writers.cancel_scope.cancel()
        return [
            (await commit([transaction]))[0] if n % 3 else "failed"
            for n, transaction in enumerate(transactions)
        ]

    async def append():
        with suppress(StoreError):
            await a.node.audit.append([Entry(**EVENT)], {}.get)

    a.database.commit = cancel_writers_and_fail_every_third
    for _ in range(8):  # Repeat, since writers that shared a commit resume in random order.
        async with trio.open_nursery() as writers:
            for _ in range(9):
                writers.start_soon(append)
    stored = [event["id"] for event in reversed(await list_events(a, source="cli"))]
    assert [event.ref for event in get_published_events(a)] == stored != []


async def test_slow_queries_do_not_block_indexing_or_parent_lookup(cluster, clock):
    a = await cluster.start_node()
    parent = await write_event(a)
    query, readers = a.database.query, trio.CapacityLimiter(MAX_SLOW_READS + 1)

    async def query_with_limited_readers(sql, parameters):
        async with readers:
            if "slow" in parameters:
                await trio.sleep_forever()
            return await query(sql, parameters)

    a.node.runtime.database.query = query_with_limited_readers
    async with trio.open_nursery() as reads:
        for read in [list_events, count_events] * readers.total_tokens:
            reads.start_soon(partial(read, a, agentId="slow"))
        await trio.sleep(1)
        with trio.fail_after(1):
            for _ in range(2):
                await write_batch(a, [{"parentEventId": parent["id"]}] * 500)
        await trio.sleep(1)
        assert await query("SELECT below FROM audit_indexed", ()) == [(1003,)]
        reads.cancel_scope.cancel()


# Lifecycle records


async def test_each_boot_is_recorded_and_a_migration_only_when_there_is_one(cluster, clock):
    a = await cluster.start_node()
    await a.restart()
    assert await list_event_statuses(a) == ["system.boot ok", "system.migration ok", "system.boot ok"]
    assert a.get_event_types(kind="audit") == ["system.boot", "system.migration", "system.boot"]


async def test_sessions_tasks_failures_and_timeouts_are_recorded_once_without_content(cluster, clock):
    agents = {"coder": {"timeout": 10, "sessionIdle": 100}}
    a = await cluster.start_node(functions={"coder": run_coder_agent}, agents=agents)
    b = await cluster.start_node("b", follows=["a"])
    for command, pause_s in ("work", 0), ("fail", 200), ("hang", 0):
        await a.post("/task", agent="coder", message=f"{command} {SECRET}")
        await trio.sleep(pause_s)
    assert await list_event_statuses(a, agentId="coder") == [
        *("session.start ok", "task.assign ok"),
        *("session.resume ok", "task.assign ok", "system.error error"),
        *("session.end ok", "session.start ok", "task.assign ok", "task.timeout timeout"),
    ]
    assigned = await list_events(a, event="task.assign")
    started = a.get_events(type="task:started")[::-1]
    assert [(e["taskId"], e["parentEventId"]) for e in assigned] == [(e.ref, e.id) for e in started]
    [ended] = await list_events(a, event="session.end")
    assert assigned[0]["sessionId"] != ended["sessionId"] == assigned[1]["sessionId"]
    assert SECRET not in str(await list_events(a))
    assert a.get_event_types(kind="audit") == ["system.boot", "system.migration"]
    assert await list_event_statuses(b) == ["system.boot ok", "system.migration ok"]


@pytest.mark.parametrize(("message", "status"), [("work", "ok"), ("fail", "error"), ("hang", "timeout")])
async def test_a_run_and_its_steps_are_recorded_under_the_runs_id(cluster, clock, message, status):
    steps = [{"sleep": 1}, {"emit": "x", "if": "never"}, {"agent": "coder", "message": message, "timeout": 5}]
    a = await cluster.start_node(
        functions={"coder": run_coder_agent}, workflows={"release": {"steps": steps}}
    )
    run = (await a.post("/workflows/release/runs")).json
    await trio.sleep(10)
    assert await list_event_statuses(a, taskId=run["runId"]) == [
        *("workflow.run.start ok", "workflow.step.start ok", "workflow.step.end ok"),
        *("workflow.step.end skipped", "workflow.step.start ok"),
        *(f"workflow.step.end {status}", f"workflow.run.end {status}"),
    ]


async def test_task_interrupted_by_graceful_shutdown_is_recorded(cluster, clock):
    a = await cluster.start_node(functions={"coder": run_coder_agent})
    cluster.call_in_background(a.post("/task", agent="coder", message="hang"))
    await cluster.wait_for_convergence()
    await a.restart()
    assert await list_event_statuses(a, category="task") == ["task.assign ok", "system.error error"]


async def test_wildcard_wake_subscription_causes_no_loop_between_log_and_bus(cluster, clock):
    wake = {"subscriptions": [{"delivery": "wake", "maxPerHour": 60}]}
    a = await cluster.start_node(
        functions={"x": run_coder_agent, "y": run_coder_agent}, agents={"x": wake, "y": wake}
    )
    await write_event(a)
    await trio.sleep(30)
    idle_state = len(a.dispatched), await count_events(a)
    await trio.sleep(600)
    assert (len(a.dispatched), await count_events(a)) == idle_state
    assert dict(idle_state[1])["task.assign"] == len(a.get_events(type="task:started")) < 10


async def test_published_event_with_audit_kind_is_not_stored(cluster, clock):
    a = await cluster.start_node()
    await a.publish(kind="audit", type="skill.invoke")
    await a.publish(kind="agent", type="task:started")
    assert await list_event_statuses(a) == ["system.boot ok", "system.migration ok"]


# Store failures


async def test_failed_write_is_not_acknowledged_or_published_and_error_is_recorded_later(cluster, clock):
    a = await cluster.start_node()
    a.database.full = True
    for _ in range(3):
        response = await send_post(a, EVENT)
        assert (response.status, response.json) == (
            503,
            {"error": "the store failed: database or disk is full"},
        )
        await trio.sleep(20)
    a.database.full = False
    await trio.sleep(20)
    assert await list_events(a, source="cli") == get_published_events(a) == []
    [error] = await list_events(a, event="system.error")
    assert error["data"] == {"error": "the store failed: database or disk is full"}
    assert a.get_events(kind="audit")[-1].ref == error["id"]


async def test_pending_records_are_bounded_and_overflow_is_logged(cluster, clock, monkeypatch):
    monkeypatch.setattr(log, "MAX_PENDING_RECORDS", 3)
    a = await cluster.start_node()
    a.database.full = True
    for number in range(10):
        a.node.audit.record_error(f"error {number}")
    await trio.sleep(1)
    a.database.full = False
    await trio.sleep(20)
    assert await count_events(a) == [("system.error", 3), ("system.boot", 1), ("system.migration", 1)]
    assert sum("dropping the node's own records" in line for line in a.log) == 1


async def test_failed_indexing_is_retried_and_reads_stay_correct(cluster, clock):
    a = await cluster.start_node()
    for _ in range(2):
        await write_batch(a, [{"agentId": "x"}] * 500)
    a.database.full = True
    await trio.sleep(60)
    assert sum("audit log maintenance failed" in line for line in a.log) == 1
    assert await count_events(a, agentId="x") == [("skill.invoke", 1000)]
    assert await a.database.query("SELECT count(*) FROM audit_index", ()) == [(0,)]
    a.database.full = False
    await trio.sleep(20)
    assert await count_events(a, agentId="x") == [("skill.invoke", 1000)]
    assert await a.database.query("SELECT sum(count) FROM audit_index WHERE key = 'ax'", ()) == [(1000,)]


# Retention


async def test_events_are_retained_until_retention_period_is_set(cluster, clock):
    a = await cluster.start_node()
    old = await write_event(a)
    a.skew_s = 10 * 365 * 24 * 3600
    new = await write_event(a)
    await trio.sleep(120)
    assert await list_events(a, source="cli") == [new, old]
    await a.reload(audit={"retention": "1h"})
    await trio.sleep(1)
    assert await list_events(a) == [new]
    assert await list_events(a, before=old["id"]) == []


async def test_retention_empties_all_tables_and_log_works_after_restart(cluster, clock):
    a = await cluster.start_node(audit={"retention": "10m"})
    for _ in range(3):
        await write_batch(
            a, [{"agentId": "x", "taskId": "t", "sessionId": "s", "data": {"field": "f"}}] * 500
        )
    await trio.sleep(590)
    assert await count_events(a, source="cli") == [("skill.invoke", 1500)]
    await trio.sleep(75)
    for table in "audit", "audit_clock", "audit_index":
        assert await a.database.query(f"SELECT count(*) FROM {table}", ()) == [(0,)]
    await a.restart()
    stored = await write_event(a, agentId="x")
    assert await list_events(a, agentId="x") == [stored]
    assert await count_events(a, agentId="x") == [("skill.invoke", 1)]


async def test_count_cost_does_not_depend_on_deleted_events(cluster, clock):
    a = await cluster.start_node()
    await a.stop()
    a.disk.connection.executescript("DELETE FROM audit; INSERT INTO audit_indexed VALUES (1000000000)")
    await a.start()
    await write_event(a, agentId="x")
    steps = []
    a.disk.connection.set_progress_handler(lambda: steps.append(1000), 1000)
    assert await count_events(a, source="cli") == await count_events(a, agentId="x") == [("skill.invoke", 1)]
    assert sum(steps) < 10_000


async def test_shutdown_does_not_wait_for_retention_backlog(cluster, clock, monkeypatch):
    monkeypatch.setattr(maintenance, "DELETE_BATCH_SIZE", 1)
    a = await cluster.start_node()
    await write_batch(a, [{}] * 100)
    commit = a.database.commit

    async def commit_slowly(transactions):
        await trio.sleep(0.1)
        return await commit(transactions)

    a.database.commit = commit_slowly
    a.skew_s = 7200
    await a.reload(audit={"retention": "1h"})
    await trio.sleep(1)
    start_time = trio.current_time()
    await a.stop()
    assert trio.current_time() - start_time < 1
    [(remaining_count,)] = await a.database.query("SELECT count(*) FROM audit", ())
    assert 50 < remaining_count < 100
