"""A run's input, missing values, targeted signals, approvals, listings and causality."""

import pytest
import trio

ECHO = {"echo": {"builtin": "echo"}}
SHIP = {"agent": "echo", "message": "Ship {{version}}"}


async def start_node(cluster, *steps, **config):
    return await cluster.start_node(agents=ECHO, workflows={"w": {"steps": list(steps)}}, **config)


async def start_run(node, **input_):
    return (await node.post("/workflows/w/runs", input=input_)).json["runId"]


async def get_run(node, run_id):
    await trio.sleep(1)
    return (await node.get(f"/runs/{run_id}")).json


async def get_messages(node):
    await trio.sleep(1)
    return [trace["originalMessage"] for trace in (await node.get("/traces")).json["traces"]]


@pytest.mark.parametrize(("first", "second", "sent"), [(1, 2, "2"), ("1.10", "1.1", 1.1), (True, 1, 1.0)])
async def test_signal_resumes_only_runs_whose_input_it_matches(cluster, clock, first, second, sent):
    a = await start_node(cluster, {"waitFor": "go"}, SHIP)
    first_id, _ = await start_run(a, version=first), await start_run(a, version=second)
    assert (await a.post("/api/workflows/signal/go", payload={"version": sent})).json["resumed"] == 1
    assert await get_messages(a) == [f"Ship {second}"]
    response = await a.post("/api/workflows/signal/go", payload={"version": sent}, runId=first_id)
    assert (response.status, "`version`" in response.json["error"]) == (409, True)


async def test_targeted_signal_is_stored_across_crash_for_its_run_only(cluster, clock):
    a = await start_node(cluster, {"sleep": 10}, {"waitFor": "go"}, SHIP)
    run_id, other_id = await start_run(a), await start_run(a)
    assert (await a.post("/api/workflows/signal/go")).json == {"ok": True, "resumed": 0, "early": 2}
    for version, status in (3, 200), (3, 200), (4, 409):
        assert (
            await a.post("/api/workflows/signal/go", runId=run_id, payload={"version": version})
        ).status == status
    assert (await a.post("/api/workflows/signal/typo", runId=run_id)).status == 409
    assert (await a.post("/api/workflows/signal/go", runId="unknown")).status == 404
    await a.restart(crash=True, down_s=10)
    assert await get_messages(a) == ["Ship 3"]
    assert (await get_run(a, other_id))["status"] == "paused"
    assert (await a.post("/api/workflows/signal/go", runId=run_id)).status == 409


@pytest.mark.parametrize("step", [SHIP, {"userTask": "Approve {{ version }}"}])
@pytest.mark.parametrize("input_", [{"verison": 1}, {"version": None}])
async def test_missing_value_fails_step_and_is_named(cluster, clock, step, input_):
    a = await start_node(cluster, step)
    run = await get_run(a, await start_run(a, **input_))
    assert (run["status"], run["steps"][0]["error"]) == ("failed", "the run has no value for `version`")
    assert a.get_event_types() == ["created", "failed"]


@pytest.mark.parametrize(
    ("input_", "status"), [({}, "paused"), ({"t": ""}, "paused"), ({"t": "x"}, "completed")]
)
async def test_missing_value_does_not_skip_approval(cluster, clock, input_, status):
    a = await start_node(cluster, {"userTask": "Approve", "if": {"t": "production"}})
    assert (await get_run(a, await start_run(a, **input_)))["status"] == status


async def test_title_is_templated_but_agent_output_is_not_published(cluster, clock):
    a = await start_node(cluster, SHIP, {"userTask": "{{version}}: {{previous}}", "assignedTo": ["ops"]})
    await get_run(a, await start_run(a, version=7))
    [task] = (await a.get("/user-tasks", assignedTo="ops")).json["userTasks"]
    assert (task["title"], task["assignedTo"], task["input"]) == ("7: Ship 7", ["ops"], {"version": 7})
    assert a.get_events(kind="task")[0].summary.endswith("7: …")
    assert (await a.get("/user-tasks", assignedTo="dev")).json == {"userTasks": []}


@pytest.mark.parametrize(
    ("token", "body", "status", "approver"),
    [
        ("ops-token", {"by": "other"}, 200, ("ops", True)),
        ("dev-token", {"by": "ops"}, 403, None),
        ("mesh-token", {"by": "ops", "values": {"version": "1"}}, 200, ("ops", False)),
        ("mesh-token", {"by": "dev"}, 403, None),
        ("mesh-token", {}, 200, (None, False)),
        ("ops-token", {"values": {"version": 2}}, 400, None),
    ],
)
async def test_approval_is_checked_and_stored(cluster, clock, token, body, status, approver):
    tokens = [{"name": name, "token": f"{name}-token", "permissions": ["approve"]} for name in ("ops", "dev")]
    a = await start_node(cluster, {"userTask": "Approve", "assignedTo": ["ops"]}, auth={"tokens": tokens})
    run_id = await start_run(a, version=1)
    path = f"/user-tasks/{a.get_events(kind='task')[0].ref}/submit"
    assert (await a.send_request("POST", path, body, {"authorization": f"Bearer {token}"})).status == status
    await a.restart()
    [step] = (await get_run(a, run_id))["steps"]
    audit = await a.send_request(
        "GET", "/api/events?event=workflow.step.end", b"", {"authorization": "Bearer api-key"}
    )
    records = [step, *(event["data"] for event in audit.json["events"])]
    expected = [approver] * 2 if approver else [(None, None)]
    assert [(record.get("submittedBy"), record.get("authenticated")) for record in records] == expected


async def test_listings_page_through_every_item_once(cluster, clock):
    async def hang_forever(task):
        await trio.sleep_forever()

    workflows = {name: {"steps": [{"userTask": "t"}]} for name in "wxy"}
    a = await cluster.start_node(
        workflows=workflows, agents={"x": {"maxConcurrent": 2}}, functions={"x": hang_forever}
    )
    for number in range(5):
        await start_run(a)
        await a.post("/reminders", id=f"r{number}", title="t", agent="x", due="2020-01-01")
    await a.post("/workflows/x/runs")
    await trio.sleep(1)
    for path, key, filters, expected_count in [
        ("/workflows", "workflows", {}, 3),
        ("/runs", "runs", {"workflowId": "w", "status": "paused"}, 5),
        ("/runs", "runs", {"status": "failed"}, 0),
        ("/user-tasks", "userTasks", {}, 6),
        ("/reminders", "reminders", {"agentId": "x"}, 5),
        ("/reminders", "reminders", {"status": "due"}, 3),
        ("/traces", "traces", {}, 5),
        ("/traces", "traces", {"status": "queued"}, 3),
    ]:
        items, page = [], {"next": ""}
        while "next" in page:
            page = (await a.get(path, limit=2, cursor=page["next"], **filters)).json
            items += map(str, page[key])
        assert len(items) == len(set(items)) == expected_count, (path, filters)
    assert (await a.get("/runs", status="typo")).status == (await a.get("/runs", cursor="x")).status == 400


async def test_root_is_one_tree_across_crash_and_peer(cluster, clock):
    async def report_step(task):
        task.step("text")
        await trio.sleep(10)
        return ""

    b = await cluster.start_node("b", functions={"x": report_step})
    steps = [
        {"agent": "x", "message": "m"},
        {"agent": "x", "peer": "b", "message": "m"},
        {"sleep": 1},
        {"emit": "e"},
    ]
    a = await cluster.start_node(
        follows=["b"], functions={"x": report_step}, workflows={"w": {"steps": steps}}
    )
    root_id = (await a.post("/workflows/w/runs")).json["rootId"]
    await trio.sleep(5)
    await a.restart(crash=True)
    await trio.sleep(30)
    events = {event.id: event for node in (a, b) for event in node.get_events(root_id=root_id)}
    assert [event.type for event in events.values() if event.parent_id not in events] == ["created"]
    assert sum(event.type == "task:completed" for event in events.values()) == 3


async def test_late_firing_does_not_shift_schedule(cluster, clock):
    a = await cluster.start_node(workflows={"w": {"every": 100, "steps": [{"emit": "e"}]}})
    await trio.sleep(50)
    await a.restart(down_s=180)
    await trio.sleep(75)
    assert len(a.get_events(type="created")) == 2


async def test_signal_cannot_replace_a_value_that_the_approver_submitted(cluster, clock):
    a = await start_node(cluster, {"userTask": "Choose a version"}, {"waitFor": "go"}, SHIP)
    run_id = await start_run(a)
    assert (await a.post("/api/workflows/signal/go", runId=run_id, payload={"version": 2})).status == 200
    await a.post(f"/user-tasks/{a.get_events(kind='task')[0].ref}/submit", values={"version": 1})
    await a.restart(crash=True)
    assert (await a.post("/api/workflows/signal/go", payload={"version": 3})).json["resumed"] == 0
    assert (await a.post("/api/workflows/signal/go", runId=run_id, payload={"version": 3})).status == 409
    assert (await a.post("/api/workflows/signal/go", runId=run_id)).status == 200
    assert await get_messages(a) == ["Ship 1"]
