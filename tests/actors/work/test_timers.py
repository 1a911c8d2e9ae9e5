"""Sleeps, step timeouts, schedules and sessions when the wall clock jumps or the process is suspended."""

import pytest
import trio

from feedmesh.actors.timers import POLL_INTERVAL_S, RESUME_GRACE_S, DeadlineTimer

HOUR_S = 3600
DETECTION_DELAY_S = POLL_INTERVAL_S + RESUME_GRACE_S + 1


async def start_run(cluster, step):
    a = await cluster.start_node(workflows={"w": {"steps": [step]}})
    run_id = (await a.post("/workflows/w/runs")).json["runId"]
    return a, f"/runs/{run_id}"


@pytest.mark.parametrize(
    ("skew_s", "end_time_s"), [(8 * HOUR_S, DETECTION_DELAY_S), (-HOUR_S, 2 * HOUR_S + 1)]
)
async def test_sleep_ends_by_wall_clock(cluster, clock, skew_s, end_time_s):
    a, run_path = await start_run(cluster, {"sleep": "1h"})
    a.skew_s = skew_s
    await trio.sleep_until(end_time_s - 5)
    assert (await a.get(run_path)).json["status"] == "paused"
    await trio.sleep_until(end_time_s)
    assert (await a.get(run_path)).json["status"] == "completed"


@pytest.mark.parametrize("step", [{"waitFor": "go"}, {"userTask": "approve"}])
async def test_step_past_deadline_accepts_no_input_before_its_timer_fires(cluster, clock, step):
    a, run_path = await start_run(cluster, step | {"timeout": "1h"})
    task_id = (await a.get(run_path)).json["steps"][0].get("taskId")
    a.skew_s = 8 * HOUR_S
    assert (await a.post("/api/workflows/signal/go")).json["resumed"] == 0
    assert (await a.post(f"/user-tasks/{task_id}/submit")).status in (404, 409)
    await trio.sleep(DETECTION_DELAY_S)
    assert (await a.get(run_path)).json["steps"][0]["status"] == "timeout"


@pytest.mark.parametrize(
    ("skew_s", "wait_s"), [(8 * HOUR_S, DETECTION_DELAY_S), (-100 * HOUR_S, 2.1 * HOUR_S)]
)
async def test_schedule_fires_once_after_clock_jump(cluster, clock, skew_s, wait_s):
    a = await cluster.start_node(workflows={"w": {"every": "1h", "steps": [{"emit": "tick"}]}})
    await trio.sleep(1)
    a.skew_s = skew_s
    await trio.sleep(wait_s)
    assert len(a.get_events(type="created")) == 1


async def test_scheduled_run_is_delayed_by_full_disk(cluster, clock):
    a = await cluster.start_node(workflows={"w": {"every": "1h", "steps": [{"emit": "tick"}]}})
    await trio.sleep(HOUR_S - 1)
    a.database.full = True
    await trio.sleep(30)
    a.database.full = False
    await trio.sleep(30)
    assert len(a.get_events(type="created")) == 1


async def test_session_is_idle_while_machine_is_suspended(cluster, clock):
    a = await cluster.start_node(agents={"echo": {"builtin": "echo"}})
    await a.post("/task", agent="echo", message="m")
    a.skew_s = 8 * HOUR_S
    await a.post("/task", agent="echo", message="m")
    assert a.get_events(type="session:rotated")


async def test_hourly_wake_limit_expires_while_machine_is_suspended(cluster, clock):
    subscription = {"kinds": ["status"], "delivery": "wake", "maxPerHour": 1}
    a = await cluster.start_node(agents={"echo": {"builtin": "echo", "subscriptions": [subscription]}})
    for a.skew_s in 0, 0, 8 * HOUR_S:
        await a.publish()
        await trio.sleep(1)
    assert len(a.get_events(type="task:started")) == 2


async def test_result_that_arrived_during_suspension_is_read_before_timeout(nursery, clock):
    timer = DeadlineTimer(trio.current_time, trio.sleep)
    nursery.start_soon(timer.run)
    with timer.move_on_at(10) as scope:
        await trio.sleep(1)
        clock.jump(HOUR_S)
        await trio.sleep(RESUME_GRACE_S / 2)
    assert not scope.cancel_called
