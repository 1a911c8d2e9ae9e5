"""Workflow runs: step types, timeouts, signals, schedules and recovery after a restart."""

import pytest
import trio

from feedmesh.transport import Response

ECHO = {"echo": {"builtin": "echo"}}


async def start_run(cluster, *steps, functions=None, **body):
    a = await cluster.start_node(agents=ECHO, functions=functions, workflows={"w": {"steps": list(steps)}})
    response = await a.post("/workflows/w/runs", **body)
    assert response.status == 201
    return a, response.json


async def get_run_view(node, run):
    return (await node.get(f"/runs/{run['runId']}")).json


async def test_every_step_type_runs_in_one_root(cluster, clock):
    a, run = await start_run(
        cluster,
        {"waitFor": "go"},
        {"userTask": "Sign off"},
        {"agent": "echo", "message": "{{version}} {{ who }} {{n}} \\{{unknown}}"},
        {"agent": "echo", "message": "never", "if": {"version": "2"}},
        {"agent": "echo", "message": "{{previous}}!", "if": "who"},
        {"sleep": "1m"},
        {"emit": "done"},
        input={"version": "1"},
    )
    assert (await a.post("/api/workflows/signal/go", payload={"n": [1]})).json == {"ok": True, "resumed": 1}
    [task] = a.get_events(kind="task")
    assert (await a.post(f"/user-tasks/{task.ref}/submit", by="kim", values={"who": "kim"})).status == 200
    await trio.sleep(61)
    view = await get_run_view(a, run)
    assert view["status"] == "completed"
    assert [step["status"] for step in view["steps"]] == ["ok", "ok", "ok", "skipped", "ok", "ok", "ok"]
    assert view["steps"][4]["values"] == {"previous": "1 kim [1] {{unknown}}!"}
    assert " ".join(a.get_event_types(root_id=run["rootId"])) == (
        "created paused resumed ok created paused submitted resumed ok task:started task:completed ok skipped"
        " task:started task:completed ok paused resumed ok emitted ok completed"
    )
    assert [e.type for e in a.get_events() if e.root_id != run["rootId"]] == ["emitted"]


async def hang_forever(task):
    await trio.sleep_forever()


@pytest.mark.parametrize(
    "step", [{"waitFor": "x"}, {"userTask": "t"}, {"sleep": "1h"}, {"agent": "x", "message": "m"}]
)
async def test_any_step_can_time_out_which_fails_the_run(cluster, clock, step):
    a, run = await start_run(
        cluster, step | {"timeout": 30}, {"emit": "never"}, functions={"x": hang_forever}
    )
    await trio.sleep(29)
    assert (await get_run_view(a, run))["status"] in ("running", "paused")
    await cluster.wait_for_convergence()
    view = await get_run_view(a, run)
    assert (view["status"], [step["status"] for step in view["steps"]]) == ("failed", ["timeout"])
    assert a.get_event_types(kind="run")[-2:] == ["timeout", "failed"]
    assert not a.node.services.agents.unfinished_counts.total()


async def test_an_agents_error_fails_the_run_and_is_not_published(cluster, clock):
    async def raise_error(task):
        raise ValueError("private")

    a, run = await start_run(cluster, {"agent": "x", "message": "m"}, functions={"x": raise_error})
    await cluster.wait_for_convergence()
    assert (await get_run_view(a, run))["steps"][0]["error"] == "ValueError: private"
    assert a.get_event_types(kind="run") == ["created", "failed"]
    assert not any("private" in event.summary for event in a.dispatched)


async def test_a_canceled_user_task_fails_the_run_and_cannot_end_twice(cluster, clock):
    a, run = await start_run(cluster, {"userTask": "t"})
    path = f"/user-tasks/{a.get_events(kind='task')[0].ref}"
    assert [(await a.post(f"{path}/{verb}")).status for verb in ("cancel", "submit", "cancel")] == [
        200,
        409,
        409,
    ]
    assert a.get_event_types(root_id=run["rootId"])[-2:] == ["canceled", "failed"]
    assert (await a.post("/user-tasks/other/submit")).status == (await a.get("/runs/other")).status == 404
    assert "configured workflows: w" in (await a.post("/workflows/other/runs")).json["error"]


@pytest.mark.parametrize("crash", [False, True])
async def test_run_resumes_after_restart_with_saved_timer_root_and_steps(cluster, clock, crash):
    a, run = await start_run(
        cluster, {"agent": "echo", "message": "m"}, {"sleep": 100}, {"waitFor": "go"}, {"emit": "x"}
    )
    await trio.sleep(30)
    a.config["workflows"] = {}
    await a.restart(crash=crash, down_s=30)
    await trio.sleep(39)
    assert (await a.post("/api/workflows/signal/go")).json["resumed"] == 0
    await cluster.wait_for_convergence()
    await a.restart(crash=crash)
    assert (await a.post("/api/workflows/signal/go")).json["resumed"] == 1
    await cluster.wait_for_convergence()
    assert (await get_run_view(a, run))["status"] == "completed"
    assert a.get_event_types(kind="agent") == ["task:started", "task:completed"]
    assert {event.root_id for event in a.get_events(kind="run")} == {run["rootId"]}


@pytest.mark.parametrize("crash", [False, True])
async def test_in_flight_step_is_retried_after_restart(cluster, clock, crash):
    calls = []

    async def run_slow_agent(task):
        calls.append(task.id)
        await trio.sleep(10)
        return ""

    a, run = await start_run(cluster, {"agent": "x", "message": "m"}, functions={"x": run_slow_agent})
    for _ in range(2):
        await cluster.wait_for_convergence()
        await a.restart(crash=crash)
    await trio.sleep(11)
    assert ((await get_run_view(a, run))["status"], len(set(calls))) == ("completed", 3)


async def test_a_task_that_ended_just_before_a_crash_does_not_run_again(cluster, clock):
    a = await cluster.start_node(agents=ECHO, workflows={"w": {"steps": [{"agent": "echo", "message": "m"}]}})
    a.bus.on("task:completed", lambda _: setattr(a.database, "full", True))
    run = (await a.post("/workflows/w/runs")).json
    await trio.sleep(20)
    await a.stop(crash=True)
    a.database.full = False
    await a.start()
    await cluster.wait_for_convergence()
    assert ((await get_run_view(a, run))["status"], len(a.get_events(type="task:started"))) == (
        "completed",
        1,
    )


async def test_a_signal_that_cannot_be_stored_is_refused_and_can_be_sent_again(cluster, clock):
    a, run = await start_run(cluster, {"waitFor": "go"})
    a.database.full = True
    assert (await a.post("/api/workflows/signal/go")).status == 503
    a.database.full = False
    assert (await a.post("/api/workflows/signal/go", workflowId="other")).json["resumed"] == 0
    assert (await a.post("/api/workflows/signal/go")).json["resumed"] == 1
    assert (await get_run_view(a, run))["status"] == "completed"


async def test_schedule_keeps_interval_across_restarts_and_coalesces_missed_firings(cluster, clock):
    a = await cluster.start_node(workflows={"w": {"every": "1h", "steps": [{"emit": "tick"}]}})
    await trio.sleep(3000)
    await a.restart(crash=True)
    assert a.get_events(type="created") == []
    await trio.sleep(700)
    assert len(a.get_events(type="created")) == 1
    await a.restart(down_s=5 * 3600)
    await trio.sleep(3000)
    assert (
        len({event.root_id for event in a.get_events(type="created")})
        == len(a.get_events(type="created"))
        == 2
    )


async def test_run_that_emits_signal_receives_immediate_reply_signal(cluster, clock):
    workflows = {
        "answer": {"steps": [{"waitFor": "ping"}, {"emit": "pong"}]},
        "ask": {"steps": [{"emit": "ping"}, {"waitFor": "pong"}]},
    }
    a = await cluster.start_node(workflows=workflows)
    for name in workflows:
        await a.post(f"/workflows/{name}/runs")
    await cluster.wait_for_convergence()
    assert len(a.get_events(kind="run", type="completed")) == 2


async def test_concurrent_signals_and_timeout_end_step_once(cluster, clock):
    a, run = await start_run(cluster, {"waitFor": "go", "timeout": 10}, {"waitFor": "never"})
    a.database.commit_s = 1
    await trio.sleep(9.5)
    for _ in range(2):
        cluster.call_in_background(a.post("/api/workflows/signal/go"))
    await trio.sleep(5)
    assert a.get_event_types(root_id=run["rootId"]) == ["created", "paused", "resumed", "ok", "paused"]


async def test_runs_complete_despite_full_queue_and_temporarily_full_disk(cluster, clock):
    async def fill_disk(task):
        a.database.full = not a.get_events(type="task:completed") and not a.log
        return ""

    steps = [{"waitFor": "go"}, {"agent": "x", "message": "m"}]
    agents = {"x": {"maxConcurrent": 1, "maxQueued": 0}}
    a = await cluster.start_node(functions={"x": fill_disk}, agents=agents, workflows={"w": {"steps": steps}})
    for _ in range(5):
        await a.post("/workflows/w/runs")
    await a.post("/api/workflows/signal/go")
    await trio.sleep(12)
    assert a.database.full
    a.database.full = False
    await trio.sleep(10)
    assert len(a.get_events(type="task:started")) == len(a.get_events(kind="run", type="completed")) == 5


async def test_condition_treats_number_and_its_string_as_equal(cluster, clock):
    a, run = await start_run(cluster, {"emit": "x", "if": {"v": "2", "w": 3}}, input={"v": 2, "w": "3"})
    await cluster.wait_for_convergence()
    assert (await get_run_view(a, run))["steps"][0]["status"] == "ok"


async def test_oversized_payload_and_input_return_413(cluster, clock):
    a, _ = await start_run(cluster, {"waitFor": "go"})
    assert (await a.post("/api/workflows/signal/go", payload={"x": "x" * 9000})).status == 413
    assert (await a.post("/workflows/w/runs", input={"x": "x" * 70_000})).status == 413
    assert a.get_event_types() == ["created", "paused"]


async def test_queued_value_reflects_only_last_agent_step(cluster, clock):
    async def respond_queued(_):
        return Response(500, {}, b'{"content": "", "error": "__queued__:collect:1"}')

    await cluster.serve_routes("b", {"POST /task": respond_queued})
    if_queued = {"agent": "echo", "message": "m", "if": "queued"}
    steps = [{"agent": "x", "peer": "b", "message": "m"}, if_queued, if_queued]
    a = await cluster.start_node(follows=["b"], agents=ECHO, workflows={"w": {"steps": steps}})
    run = (await a.post("/workflows/w/runs")).json
    await cluster.wait_for_convergence()
    assert [step["status"] for step in (await get_run_view(a, run))["steps"]] == ["ok", "ok", "skipped"]
