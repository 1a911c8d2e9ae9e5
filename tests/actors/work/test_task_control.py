"""Cancellation, idempotent forwards, session order, subtasks, redelivery and mentions."""

import pytest
import trio

from feedmesh.actors.work.mentions import iter_mentioned_names

DEPLOY = {"agent": "x", "peer": "b", "message": "deploy"}


class RecordingAgent:
    """Takes ten seconds, and records the start and the end of each task."""

    def __init__(self):
        self.calls = []

    async def __call__(self, task):
        self.calls.append(task.message)
        await trio.sleep(10)
        self.calls.append("end")
        return task.message


async def start_worker(cluster, name="a", max_concurrent=1, **config):
    agent = RecordingAgent()
    agents = {"x": {"maxConcurrent": max_concurrent}}
    return await cluster.start_node(name, functions={"x": agent}, agents=agents, **config), agent.calls


async def submit_task(node, message, **body):
    node.cluster.call_in_background(node.post("/task", agent="x", message=message, **body))
    await trio.sleep(0.1)


async def start_release(cluster, step=DEPLOY):
    a = await cluster.start_node(
        follows=["b"], agents={"x": {}}, workflows={"w": {"steps": [step, {"emit": "done"}]}}
    )
    await cluster.wait_for_convergence()
    run_id = (await a.post("/workflows/w/runs")).json["runId"]
    await trio.sleep(1)
    return a, f"/runs/{run_id}"


@pytest.mark.parametrize("step", [DEPLOY, {"agent": "x", "message": "deploy"}])
@pytest.mark.parametrize("down_s", [1, 30])
async def test_restart_attaches_step_to_existing_task_on_peer(cluster, clock, step, down_s):
    b, calls = await start_worker(cluster, "b", 8)
    a, path = await start_release(cluster, step)
    await a.restart(crash=True, down_s=down_s)
    await trio.sleep(30)
    run = (await a.get(path)).json
    assert (run["status"], calls) == ("completed", ["deploy", "end"])
    assert (run["steps"][0]["peer"], run["steps"][0]["taskId"]) == (
        "b",
        b.get_events(type="task:started")[0].ref,
    )


@pytest.mark.parametrize("skew_s", [0, 3600, -3600])
@pytest.mark.parametrize(("timeout_s", "status"), [(5, "timeout"), (60, "ok")])
async def test_peer_applies_deadline_by_senders_clock(cluster, clock, skew_s, timeout_s, status):
    b, calls = await start_worker(cluster, "b")
    b.skew_s = skew_s
    await submit_task(b, "blocker")
    a, path = await start_release(cluster, DEPLOY | {"timeout": timeout_s})
    await a.restart(crash=True, down_s=30)
    await trio.sleep(1)
    assert ((await a.get(path)).json["steps"][0]["status"], "deploy" in calls) == (status, status == "ok")


@pytest.mark.parametrize("is_queued", [False, True])
@pytest.mark.parametrize("target", ["run", "task", "task on peer"])
async def test_cancellation_reaches_task_on_peer(cluster, clock, is_queued, target):
    b, calls = await start_worker(cluster, "b")
    if is_queued:
        await submit_task(b, "blocker")
    a, path = await start_release(cluster)
    task_id = (await a.get(path)).json["steps"][0]["taskId"]
    cancel_path = f"{path}/cancel" if target == "run" else f"/tasks/{task_id}/cancel"
    response = await a.post(cancel_path, peer="b" if target == "task on peer" else None)
    assert (response.status, response.json.get("warning")) == (200, None)
    await trio.sleep(30)
    assert calls == (["blocker", "end"] if is_queued else ["deploy"])
    assert (await a.get(path)).json["status"] == ("canceled" if target == "run" else "failed")
    assert (await b.get(f"/traces/{task_id}")).json["task"]["status"] == "canceled"
    assert (await a.post(f"{path}/cancel")).status == (await b.post(f"/tasks/{task_id}/cancel")).status == 409


async def test_cancellation_is_repeated_after_restart_until_peer_accepts_it(cluster, clock):
    b, calls = await start_worker(cluster, "b")
    a, path = await start_release(cluster)
    await b.reload(auth={"token": "other"})
    assert "has not confirmed" in (await a.post(f"{path}/cancel")).json["warning"]
    await a.stop(crash=True)
    await b.reload(auth={})
    await a.start()
    await trio.sleep(30)
    assert calls == ["deploy"]


async def test_cancellation_that_overtakes_its_request_prevents_task(cluster, clock):
    a, calls = await start_worker(cluster)
    assert (await a.post("/tasks/key/cancel")).status == 404
    assert (await a.post("/tasks/key/cancel", rejectLater=True)).status == 200
    assert (await a.post("/task", agent="x", message="m", idempotencyKey="key")).json["status"] == "canceled"
    assert calls == []


async def test_cancellation_during_start_commit_prevents_task(cluster, clock):
    a, calls = await start_worker(cluster)
    a.database.commit_s = 1
    await submit_task(a, "m", idempotencyKey="key")
    assert (await a.post("/task", agent="x", message="other", idempotencyKey="key")).status == 422
    assert (await a.post("/tasks/key/cancel")).status == 200
    assert calls == a.get_events(kind="agent") == []


@pytest.mark.parametrize(
    ("context", "expected"), [({"chatId": "c"}, "1 end 2 end 3 end"), ({}, "1 2 3 end end end")]
)
async def test_tasks_with_explicit_chat_run_in_order(cluster, clock, context, expected):
    a, calls = await start_worker(cluster, max_concurrent=8)
    for message in "123":
        await submit_task(a, message, context=context)
    await trio.sleep(40)
    assert " ".join(calls) == expected


@pytest.mark.parametrize("child_chat", ["parent", "waiting", "other"])
@pytest.mark.parametrize("path", ["/task", "/mesh/task"])
async def test_subtask_borrows_slot_and_session_of_ancestor(cluster, clock, child_chat, path):
    async def delegate(task):
        await trio.sleep(1)
        if task.message != "parent":
            return "done"
        lineage = {"rootId": task.root_id, "parentEventId": task.event_id}
        body = {"agent": "x", "peer": "b", "message": "child", "context": {"chatId": child_chat}}
        response = await a.post(path, **body, **lineage)
        return str(response.status)

    async def call_back(task):
        lineage = {"rootId": task.root_id, "parentEventId": task.event_id}
        body = {"agent": "x", "peer": "a", "message": "child", "context": {"chatId": child_chat}}
        return (await b.post("/mesh/task", **body, **lineage)).json["response"]

    b = await cluster.start_node("b", follows=["a"], functions={"x": call_back})
    a = await cluster.start_node(follows=["b"], functions={"x": delegate}, agents={"x": {"maxConcurrent": 1}})
    for chat_id in ("parent", "waiting"):
        await submit_task(a, chat_id, context={"chatId": chat_id})
    await trio.sleep(10)
    assert [trace["finalResponse"] for trace in (await a.get("/traces")).json["traces"]] == [
        "done",
        "done",
        "200",
    ]


@pytest.mark.parametrize("agent_ids", ["xy", "xyz"])
async def test_full_agents_that_delegate_to_each_other_do_not_deadlock(cluster, clock, agent_ids):
    working_agent_ids = []

    async def delegate(task):
        assert task.agent_id not in working_agent_ids
        working_agent_ids.append(task.agent_id)
        await trio.sleep(5)
        working_agent_ids.remove(task.agent_id)
        if task.message == "parent":
            next_agent_id = agent_ids[agent_ids.index(task.agent_id) - 1]
            await a.post(
                "/task",
                agent=next_agent_id,
                message="child",
                parentEventId=task.event_id,
                rootId=task.root_id,
            )
        return "done"

    agents = {agent_id: {"maxConcurrent": 1} for agent_id in agent_ids}
    a = await cluster.start_node(functions=dict.fromkeys(agent_ids, delegate), agents=agents)
    for agent_id in agent_ids:
        cluster.call_in_background(a.post("/task", agent=agent_id, message="parent"))
    await trio.sleep(30)
    assert [trace["status"] for trace in (await a.get("/traces")).json["traces"]] == ["ok"] * 2 * len(
        agent_ids
    )


async def test_tasks_that_are_submitted_together_start_in_order(cluster, clock):
    a, calls = await start_worker(cluster)
    for second in range(10):
        due = f"2027-01-15T08:01:0{second}Z"
        await a.post("/reminders", id=str(second), title=str(second), agent="x", due=due)
    await a.restart(down_s=120)
    await trio.sleep(120)
    assert calls[::2] == list("0123456789")


async def test_cancellation_reaches_subtasks(cluster, clock):
    async def delegate(task):
        await a.post(
            "/mesh/task",
            peer="b",
            agent="x",
            message="child",
            rootId=task.root_id,
            parentEventId=task.event_id,
        )

    _, calls = await start_worker(cluster, "b")
    a = await cluster.start_node(follows=["b"], functions={"x": delegate})
    await submit_task(a, "parent", idempotencyKey="key")
    await a.post("/tasks/key/cancel")
    await trio.sleep(20)
    assert calls == ["child"]


@pytest.mark.parametrize("is_forwarded", [False, True])
async def test_redelivered_message_gets_first_result(cluster, clock, is_forwarded):
    node, calls = await start_worker(cluster, "b", 8)
    if is_forwarded:
        node = await cluster.start_node(follows=["b"])
        await cluster.wait_for_convergence()
    path, body = "/channels/chat/messages", {"chatId": "c", "id": 1, "text": "@x hi"}
    cluster.call_in_background(node.post(path, **body))
    first = (await node.post(path, **body)).json
    await node.restart(crash=True)
    assert (await node.post(path, **body)).json == first | {"duplicate": True}
    assert (first["content"], calls) == ("@x hi", ["@x hi", "end"])
    await cluster.wait_for_convergence()
    assert "duplicate" not in (await node.post(path, **body | {"chatId": "other"})).json


@pytest.mark.parametrize("action", ["reschedule", "cancel"])
async def test_queued_reminder_does_not_run_after_change(cluster, clock, action):
    a, calls = await start_worker(cluster)
    await submit_task(a, "blocker")
    reminder = {"id": "r", "title": "reminder", "agent": "x"}
    await a.post("/reminders", **reminder, due="2020-01-01")
    await trio.sleep(1)
    await a.post(
        "/reminders" if action == "reschedule" else "/reminders/r/cancel", **reminder, due="2099-01-01"
    )
    await trio.sleep(30)
    await a.restart()
    assert (await a.get("/reminders/r")).json["status"] == (
        "pending" if action == "reschedule" else "canceled"
    )
    assert calls == ["blocker", "end"]


@pytest.mark.parametrize("crash", [False, True])
async def test_interrupted_reminder_is_reported_as_failed(cluster, clock, crash):
    a, _ = await start_worker(cluster)
    await a.post("/reminders", id="r", title="t", agent="x", due="2020-01-01")
    await trio.sleep(1)
    await a.restart(crash=crash)
    await trio.sleep(1)
    reminder = (await a.get("/reminders/r")).json
    assert (reminder["status"], reminder["reason"]) == ("failed", "the node stopped before the task ended")


@pytest.mark.parametrize(
    "text",
    [
        "@builderさん、ビルド",
        "麻烦@builder重新构建",
        "@builder님 배포",
        "ฝาก@builderด้วย",
        "\uff20builder",
        "(@builder).",
    ],
)
def test_mention_is_found(text):
    assert "builder" in iter_mentioned_names(text)


@pytest.mark.parametrize(
    "text",
    [
        "ops@builder",
        "josé@builder",
        "https://x.example/?u=@builder",
        "x.example/@builder",
        "@builder/core",
        "`@builder`",
        "@builder@x.example",
    ],
)
def test_other_at_sign_is_not_a_mention(text):
    assert not list(iter_mentioned_names(text))


async def test_forward_to_own_url_does_not_wait_for_itself(cluster, clock):
    a, _ = await start_worker(cluster, mesh={"peers": [{"name": "b", "url": cluster.network.get_url("a")}]})
    assert (await a.post("/mesh/task", peer="b", agent="x", message="m")).json["response"] == "m"


async def test_peer_with_same_node_name_honors_idempotency_key(cluster, clock):
    _, calls = await start_worker(cluster, "b", node={"name": "a"})
    a, _ = await start_release(cluster)
    await a.restart(crash=True)
    await trio.sleep(30)
    assert calls == ["deploy", "end"]
