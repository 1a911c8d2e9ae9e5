"""Reminders: firing once, rescheduling, and recovery from crashes and store failures."""

import trio

from feedmesh.actors.events.timestamps import format_timestamp
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.store import reminders
from tests.actors.cluster import EPOCH_S

ECHO = {"echo": {"builtin": "echo"}}


async def post_reminder(node, at_s, id_="r", agent="echo"):
    return await node.post(
        "/reminders", id=id_, title="private", agent=agent, due=format_timestamp((EPOCH_S + at_s) * 1000)
    )


async def test_a_reminder_survives_a_crash_and_fires_once_when_due(cluster, clock):
    a = await cluster.start_node(agents=ECHO)
    root = (await post_reminder(a, 500)).json["rootId"]
    await a.restart(crash=True)
    await trio.sleep_until(499)
    assert a.get_events() == []
    await cluster.wait_for_convergence()
    assert (await post_reminder(a, 500)).json["status"] == "dispatched"
    await a.restart()
    await trio.sleep(100)
    assert (
        a.get_event_types(root_id=root)
        == a.get_event_types()
        == ["reminder:due", "reminder:dispatched", "task:started", "task:completed"]
    )
    assert (await a.get("/traces")).json["traces"][0]["originalMessage"] == "private"
    assert not any("private" in event.summary for event in a.dispatched)


async def test_posting_same_id_reschedules_reminder(cluster, clock):
    a = await cluster.start_node(agents=ECHO)
    await post_reminder(a, 10)
    await post_reminder(a, 100)
    await trio.sleep(50)
    assert a.get_events() == []
    await trio.sleep(60)
    await post_reminder(a, 120)
    await trio.sleep(20)
    assert len(a.get_events(type="task:started")) == 2


async def test_reminder_for_unknown_agent_is_skipped_with_reason(cluster, clock):
    a = await cluster.start_node()
    await post_reminder(a, -5, agent="nobody")
    await cluster.wait_for_convergence()
    assert [(e.type, e.ref) for e in a.get_events()] == [("reminder:due", "r"), ("reminder:skipped", "r")]
    assert "no agent nobody" in (await a.get("/reminders/r")).json["reason"]
    assert (await a.post("/reminders", id="r", title="t", agent="x", due="soon")).status == 400


async def test_due_time_requires_zone(cluster, clock):
    a = await cluster.start_node(agents=ECHO)
    for due, status in ("2030-03-01T09:00", 400), ("2030-03-01T09:00+02:00", 201), ("2030-03-01", 201):
        assert (await a.post("/reminders", id="r", title="t", agent="echo", due=due)).status == status


async def test_queued_reminder_survives_crash(cluster, clock):
    async def run_slow_agent(task):
        await trio.sleep(10)
        return ""

    a = await cluster.start_node(functions={"x": run_slow_agent}, agents={"x": {"maxConcurrent": 1}})
    for id_ in "first", "second":
        await post_reminder(a, 0, id_, "x")
    await cluster.wait_for_convergence()
    await a.restart(crash=True)
    await trio.sleep(30)
    assert [e.summary for e in a.get_events(type="task:started")] == [
        "started on reminder first",
        "started on reminder second",
    ]


async def test_reminder_fires_after_wall_clock_jumps_to_due_time(cluster, clock):
    a = await cluster.start_node(agents=ECHO)
    await post_reminder(a, 86_400)
    await cluster.wait_for_convergence()
    a.skew_s = 86_400
    await trio.sleep(61)
    assert a.get_events(type="reminder:dispatched")


async def test_reminder_rescheduled_at_due_time_fires_only_at_new_time(cluster, clock):
    a = await cluster.start_node(agents=ECHO)
    await post_reminder(a, 10)
    a.database.commit_s = 0.1
    await trio.sleep_until(9.95)
    await post_reminder(a, 3600)
    await cluster.wait_for_convergence()
    assert a.get_events() == []
    await trio.sleep(3600)
    assert len(a.get_events(type="task:started")) == 1


async def test_reminders_are_not_rejected_by_full_queue(cluster, clock):
    a = await cluster.start_node(agents={"echo": {"builtin": "echo", "maxConcurrent": 1, "maxQueued": 0}})
    for number in range(5):
        await post_reminder(a, 10, f"r{number}")
    await trio.sleep(11)
    assert len(a.get_events(type="task:completed")) == 5


async def test_a_reminder_fires_though_the_store_fails_just_after_marking_it_due(cluster, clock, monkeypatch):
    async def fail_once(*_):
        monkeypatch.undo()
        raise StoreError("the reader died")

    a = await cluster.start_node(agents=ECHO)
    await post_reminder(a, 10)
    monkeypatch.setattr(reminders, "read_still_due", fail_once)
    await trio.sleep(20)
    assert a.get_event_types() == ["reminder:due", "reminder:dispatched", "task:started", "task:completed"]
