"""No caller, agent, workflow or peer starves the others."""

import tracemalloc

import pytest
import trio

from feedmesh.actors.runtime import Statement
from feedmesh.actors.work import forwarding, reminders, workflows
from feedmesh.actors.work.task import TaskSpec

ECHO = {"echo": {"builtin": "echo"}}


async def run_slow_agent(task):
    await trio.sleep(10)
    return ""


async def post_due_reminder(node, reminder_id, agent_id):
    await node.post("/reminders", id=reminder_id, title="t", agent=agent_id, due="2020-01-01T00:00Z")


async def test_caller_with_full_queue_neither_blocks_nor_delays_another(cluster, clock):
    a = await cluster.start_node(
        functions={"x": run_slow_agent}, agents={"x": {"maxConcurrent": 1, "maxQueued": 9}}
    )
    for _ in range(10):
        cluster.call_in_background(a.post("/task", agent="x", message="m"))
    await trio.sleep(1)
    rejection = await a.post("/task", agent="x", message="m", stream=True)
    assert (rejection.status, rejection.headers["retry-after"]) == (429, "1")
    outcome = await a.node.services.dispatch.submit_task(
        TaskSpec("x", "m", caller="other")
    ).wait_for_outcome()
    assert (outcome.status, round(trio.current_time())) == ("ok", 30)


async def test_reminder_backlog_of_one_agent_does_not_delay_another(cluster, clock, monkeypatch):
    monkeypatch.setattr(reminders, "MAX_QUEUED_REMINDERS", 2)
    monkeypatch.setattr(reminders, "_FIRE_BATCH_SIZE", 2)
    a = await cluster.start_node(functions={"x": run_slow_agent}, agents=ECHO | {"x": {"maxConcurrent": 1}})
    for number in range(12):
        await post_due_reminder(a, f"r{number}", "x")
    await post_due_reminder(a, "page", "echo")
    await trio.sleep(1)
    assert a.get_events(type="task:completed", agent_id="echo")
    assert (await a.get("/reminders/r11")).json["status"] == "pending"
    await trio.sleep(120)
    assert len(a.get_events(type="task:completed", agent_id="x")) == 12


async def test_queued_reminder_is_skipped_if_reload_removes_its_agent(cluster, clock):
    a = await cluster.start_node(functions={"x": run_slow_agent}, agents={"x": {"maxConcurrent": 1}})
    for reminder_id in "first", "second":
        await post_due_reminder(a, reminder_id, "x")
    await trio.sleep(1)
    a.functions.clear()
    await a.reload(agents={})
    await trio.sleep(20)
    assert (await a.get("/reminders/second")).json["status"] == "skipped"


async def test_workflow_at_run_limit_does_not_block_another(cluster, clock, monkeypatch):
    monkeypatch.setattr(workflows, "MAX_LIVE_RUNS", 4)
    a = await cluster.start_node(workflows={name: {"steps": [{"waitFor": "go"}]} for name in "vw"})
    statuses = [(await a.post(f"/workflows/{name}/runs")).status for name in "vvvvvwww"]
    assert statuses == [201, 201, 201, 201, 503, 201, 201, 503]
    await a.post("/api/workflows/signal/go")
    assert (await a.post("/workflows/v/runs")).status == 201


async def test_workflow_at_value_limit_does_not_block_another(cluster, clock, monkeypatch):
    monkeypatch.setattr(workflows, "MAX_LIVE_VALUE_BYTES", 25_000)
    a = await cluster.start_node(workflows={name: {"steps": [{"waitFor": "go"}]} for name in "vw"})
    values = {"text": "x" * 10_000}
    statuses = [(await a.post(f"/workflows/{name}/runs", input=values)).status for name in "vvvvw"]
    assert statuses == [201, 201, 201, 503, 201]
    await a.post("/api/workflows/signal/go")
    assert (await a.post("/workflows/v/runs", input=values)).status == 201


@pytest.mark.parametrize("source", ["workflow", "reminder"])
async def test_stored_work_waits_for_memory_and_leaves_some_for_other_tasks(
    cluster, clock, monkeypatch, source
):
    monkeypatch.setattr("feedmesh.actors.work.reminders._FIRE_BATCH_SIZE", 1)
    message, peaks = "x" * 10_000, []

    async def record_usage(task):
        await trio.sleep(1)
        peaks.append(budget.used_bytes)
        return str(len(task.message))

    steps = [{"agent": "x", "message": "{{text}}"}]
    a = await cluster.start_node(functions={"x": record_usage}, workflows={"w": {"steps": steps}})
    budget = a.node.runtime.budgets.tasks
    budget.limit_bytes = 120_000
    for number in range(20):
        if source == "workflow":
            await a.post("/workflows/w/runs", input={"text": message})
        else:
            await a.post("/reminders", id=str(number), title=message, agent="x", due="2020-01-01T00:00Z")
    assert (await a.post("/task", agent="x", message="m")).json["content"] == "1"
    await trio.sleep(60)
    assert len(peaks) == 21
    assert len(message) < max(peaks) < 90_000
    assert budget.used_bytes == a.node.runtime.budgets.runs.used_bytes == 0


async def test_run_that_does_not_fit_the_memory_budget_is_rejected(cluster, clock):
    a = await cluster.start_node(workflows={name: {"steps": [{"waitFor": "go"}]} for name in "vw"})
    a.node.runtime.budgets.runs.limit_bytes = 50_000
    assert [(await a.post(f"/workflows/{name}/runs")).status for name in "vvvvw"] == [201, 201, 201, 503, 201]


async def test_slow_peer_does_not_block_forwards_to_another(cluster, clock, monkeypatch):
    monkeypatch.setattr(forwarding, "MAX_IN_FLIGHT", 1)
    await cluster.start_node("b", functions={"x": run_slow_agent})
    await cluster.start_node("c", agents=ECHO)
    a = await cluster.start_node(follows=["b", "c"])
    cluster.call_in_background(a.post("/mesh/task", peer="b", agent="x", message="m"))
    await trio.sleep(1)
    assert (await a.post("/mesh/task", peer="b", agent="x", message="m")).status == 429
    assert (await a.post("/mesh/task", peer="c", agent="echo", message="m")).status == 200


@pytest.mark.parametrize("is_restarted", [False, True])
async def test_waiting_runs_keep_long_outputs_out_of_memory(cluster, clock, is_restarted):
    messages, text = [], "é\0" + "x" * 500_000

    async def write_output(task):
        return task.message + text

    async def record_message(task):
        messages.append(task.message)
        return ""

    write = {"agent": "write", "message": "{{number}}"}
    steps = [write, write, {"waitFor": "go"}, {"agent": "read", "message": "<{{previous}}>"}]
    functions = {"write": write_output, "read": record_message}
    a = await cluster.start_node(functions=functions, workflows={"w": {"steps": steps}})
    tracemalloc.start()
    try:
        for number in range(6):
            await a.post("/workflows/w/runs", input={"number": number})
        await trio.sleep(1)
        if is_restarted:
            await a.restart()
        output_count = sum(trace.size >= len(text) for trace in tracemalloc.take_snapshot().traces)
    finally:
        tracemalloc.stop()
    assert output_count <= 3  # of 12; an actor refers to the last message that it has handled
    assert 6 * 10_000 < a.node.runtime.budgets.runs.used_bytes < 6 * 12_000
    await a.post("/api/workflows/signal/go")
    await trio.sleep(1)
    assert sorted(messages) == [f"<{number}{text}>" for number in range(6)]


@pytest.mark.parametrize(("length", "phase"), [(2999, "skipped"), (3000, "ok"), (3001, "skipped")])
async def test_condition_compares_all_of_a_long_output(cluster, clock, length, phase):
    steps = [{"agent": "echo", "message": "x" * length}, {"emit": "e", "if": {"previous": "x" * 3000}}]
    a = await cluster.start_node(agents=ECHO, workflows={"w": {"steps": steps}})
    await a.post("/workflows/w/runs")
    await trio.sleep(1)
    assert a.get_event_types(kind="run") == ["created", "ok", phase, "completed"]


async def test_unreadable_long_output_fails_the_step_instead_of_truncating_its_message(cluster, clock):
    use = {"agent": "echo", "message": "{{previous}}"}
    steps = [{"agent": "echo", "message": "x" * 3000}, {"waitFor": "go"}, use]
    a = await cluster.start_node(agents=ECHO, workflows={"w": {"steps": steps}})
    await a.post("/workflows/w/runs")
    await trio.sleep(1)
    await a.disk.commit([[Statement("UPDATE run_steps SET step = '{' WHERE number = 1", [()])]])
    await a.post("/api/workflows/signal/go")
    await trio.sleep(1)
    assert a.get_event_types(kind="run")[-1] == "failed"
    assert len(a.get_events(type="task:started")) == 1
