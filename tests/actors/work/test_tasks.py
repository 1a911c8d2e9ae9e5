"""Agent tasks: events, traces, queue limits, sessions, inbound messages and shutdown."""

import json

import pytest
import trio

from feedmesh.actors.events.sse import SseParser
from feedmesh.actors.runtime import CommandError, ResourceShortageError
from feedmesh.actors.work import task_runner
from feedmesh.actors.work.command_agents import STDOUT_TAIL_BYTES
from feedmesh.transport import SocketShortageError

ECHO = {"echo": {"builtin": "echo"}}


async def run_slow_agent(task):
    task.step("thinking in private")
    await trio.sleep(10)
    return "done in private"


async def test_task_publishes_three_events_in_one_root_and_stores_trace(cluster, clock):
    a = await cluster.start_node(functions={"x": run_slow_agent})
    response = (
        await a.post("/task", agent="x", message="asked in private", context={"channel": "c", "chatId": 7})
    ).json
    assert (response["content"], response["duration"]) == ("done in private", 10_000)
    assert [e.summary for e in a.get_events()] == ["started on c 7", "step 1", "completed in 10000ms"]
    assert {(e.root_id, e.ref, e.agent_id) for e in a.get_events()} == {
        (response["rootId"], response["taskId"], "x")
    }
    trace = (await a.get(f"/traces/{response['taskId']}")).json
    assert {
        "status": "ok",
        "originalMessage": "asked in private",
        "finalResponse": "done in private",
    }.items() <= trace["task"].items()
    assert [step["outputSummary"] for step in trace["steps"]] == ["thinking in private"]
    assert (await a.get("/traces")).json == {"traces": [trace["task"]]}
    assert (await a.get("/traces", agentId="y")).json == {"traces": []}
    assert (await a.get("/traces/other")).status == 404


async def raise_error(task):
    raise RuntimeError("private")


async def return_none(task): ...


@pytest.mark.parametrize(
    ("agent", "status", "error"),
    [
        (raise_error, "error", "RuntimeError: private"),
        (return_none, "error", "NoneType"),
        (run_slow_agent, "timeout", "after 1s"),
    ],
)
async def test_error_text_is_in_response_and_trace_but_not_in_events(cluster, clock, agent, status, error):
    a = await cluster.start_node(functions={"x": agent}, agents={"x": {"timeout": 1}})
    response = await a.post("/task", agent="x", message="m")
    assert (response.status, response.json["content"]) == (500, "")
    assert error in response.json["error"]
    [trace] = (await a.get("/traces")).json["traces"]
    assert (trace["status"], trace["error"]) == (status, response.json["error"])
    assert a.get_events()[-1].summary == f"failed after {trace['durationMs']}ms"


@pytest.mark.parametrize(
    ("sent", "expected_lineage"),
    [
        ({"rootId": "r", "parentEventId": "p"}, ("r", "p")),
        ({"rootId": "r", "parentEventId": 5}, ("r", None)),
        ({"rootId": "r" * 101, "parentEventId": "p"}, None),
        ({"rootId": "", "parentEventId": "p"}, None),
        ({"parentEventId": "p"}, None),
    ],
)
async def test_valid_root_id_is_used_and_parent_id_requires_it(cluster, clock, sent, expected_lineage):
    a = await cluster.start_node(agents=ECHO)
    root = (await a.post("/task", agent="echo", message="m", **sent)).json["rootId"]
    started, completed = a.get_events()
    assert (started.root_id, started.parent_id) == (expected_lineage or (root, None))
    assert (completed.root_id, completed.parent_id) == (root, started.parent_id or started.id)
    assert expected_lineage or root != sent.get("rootId")


async def test_invalid_task_requests_are_rejected_with_specific_errors(cluster, clock):
    a = await cluster.start_node(agents=ECHO | {"reader": {}})
    assert (await a.post("/task", agent="echo")).status == (await a.post("/task", message="m")).status == 400
    for agent in "nobody", "reader":
        assert f"no agent {agent}" in (await a.post("/task", agent=agent, message="m")).json["error"]
    assert "unknown peer z" in (await a.post("/mesh/task", peer="z", message="m")).json["error"]
    assert a.get_events() == []


async def test_a_streamed_task_sends_start_text_and_done_or_error(cluster, clock):
    a = await cluster.start_node(agents=ECHO)
    frames = SseParser().feed((await a.post("/task", agent="echo", message="m", stream=True)).body)
    assert [frame.event for frame in frames] == [b"start", b"text", b"done"]
    assert json.loads(frames[1].data)["text"] == json.loads(frames[2].data)["content"] == "m"
    frames = SseParser().feed((await a.post("/task", agent="nobody", message="m", stream=True)).body)
    assert [frame.event for frame in frames] == [b"start", b"error"]


async def test_concurrency_and_the_queue_are_bounded(cluster, clock):
    a = await cluster.start_node(
        functions={"x": run_slow_agent}, agents={"x": {"maxConcurrent": 2, "maxQueued": 1}}
    )
    results = []

    async def run_task():
        results.append(((await a.post("/task", agent="x", message="m")).status, round(trio.current_time())))

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(run_task)
    assert results == [(429, 0), (200, 10), (200, 10), (200, 20)]


async def test_steps_over_limit_are_replaced_by_truncation_marker(cluster, clock, monkeypatch):
    async def report_many_steps(task):
        for number in range(9):
            task.step(str(number))
        return ""

    monkeypatch.setattr(task_runner, "MAX_STEPS", 3)
    a = await cluster.start_node(functions={"x": report_many_steps})
    task_id = (await a.post("/task", agent="x", message="m")).json["taskId"]
    steps = [step["outputSummary"] for step in (await a.get(f"/traces/{task_id}")).json["steps"]]
    assert steps[:2] == ["0", "1"]
    assert ["not recorded" in step for step in steps] == [False, False, True]


@pytest.mark.parametrize("crash", [False, True])
async def test_interrupted_task_is_marked_failed_once_in_its_root(cluster, clock, crash):
    a = await cluster.start_node(functions={"x": run_slow_agent})
    cluster.call_in_background(a.post("/task", agent="x", message="m"))
    await cluster.wait_for_convergence()
    assert (await a.get("/traces")).json["traces"][0]["status"] == "in-flight"
    await a.restart(crash=crash)
    await a.restart()
    [trace] = (await a.get("/traces")).json["traces"]
    assert (trace["status"], trace["error"]) == ("error", "the node stopped before the task ended")
    assert a.get_event_types(root_id=trace["rootId"]) == ["task:started", "task:step", "task:completed"]


async def test_task_is_delayed_until_its_trace_can_be_stored(cluster, clock):
    a = await cluster.start_node(agents=ECHO)
    a.database.full = True
    cluster.call_in_background(a.post("/task", agent="echo", message="m"))
    await trio.sleep(20)
    assert a.get_events() == []
    a.database.full = False
    await trio.sleep(10)
    assert (await a.get("/traces")).json["traces"][0]["status"] == "ok"


async def test_session_is_rotated_when_idle_or_on_request(cluster, clock):
    async def get_session_id(task):
        return task.session_id

    a = await cluster.start_node(functions={"x": get_session_id}, agents={"x": {"sessionIdle": "10m"}})

    async def run_task(**fields):
        return (await a.post("/task", agent="x", message="m", **fields)).json["content"]

    first = await run_task()
    await trio.sleep(599)
    assert await run_task() == first != await run_task(context={"chatId": "other"})
    await trio.sleep(601)
    assert len({first, await run_task(), await run_task(freshSession=True)}) == 3
    rotations = [event.summary for event in a.get_events(type="session:rotated")]
    assert rotations == ["session rotated (idle)", "session rotated (requested)"]


async def test_a_message_goes_to_the_agent_that_it_mentions_or_the_default(cluster, clock):
    a = await cluster.start_node(agents=ECHO | {"other": {"builtin": "echo"}}, node={"defaultAgent": "other"})
    response = (await a.post("/channels/chat/messages", id="m1", chatId="c", text="ask @echo.")).json
    assert (response["agent"], response["content"]) == ("echo", "ask @echo.")
    assert a.get_event_types(root_id=response["rootId"]) == [
        "in",
        "message:matched",
        "task:started",
        "task:completed",
        "out",
    ]
    assert a.get_event_types(ref="m1") == ["in", "message:matched", "out"]
    assert (await a.post("/channels/chat/messages", chatId="c", text="me@echo")).json["agent"] == "other"


@pytest.mark.parametrize("text", ["@private hello", "private", " "])
async def test_unroutable_message_is_dropped_without_publishing_its_text(cluster, clock, text):
    a = await cluster.start_node(agents=ECHO)
    assert (await a.post("/channels/chat/messages", chatId="c", text=text)).json["dropped"]
    assert a.get_event_types() == ["in", "message:dropped"]
    assert "private" not in a.get_events()[1].summary


@pytest.mark.parametrize("stop_after_s", [0.05, 0.15])
async def test_shutdown_during_commit_still_publishes_committed_events(cluster, clock, stop_after_s):
    async def return_immediately(task):
        return ""

    a = await cluster.start_node(functions={"x": return_immediately})
    a.database.commit_s = 0.1
    cluster.call_in_background(a.post("/task", agent="x", message="m"))
    await trio.sleep(stop_after_s)
    await a.restart()
    assert a.get_event_types() == ["task:started", "task:completed"]
    assert (await a.get("/traces")).json["traces"][0]["status"] == "ok"


async def test_shutdown_time_is_bounded_when_store_hangs(cluster, clock):
    a = await cluster.start_node(agents=ECHO)
    a.database.commit_s = 3600
    cluster.call_in_background(a.post("/task", agent="echo", message="m"))
    await cluster.wait_for_convergence()
    await a.stop()
    assert trio.current_time() < 4


async def test_queued_tasks_dropped_at_shutdown_are_logged(cluster, clock):
    a = await cluster.start_node(functions={"x": run_slow_agent}, agents={"x": {"maxConcurrent": 1}})
    for _ in range(3):
        cluster.call_in_background(a.post("/task", agent="x", message="m"))
    await cluster.wait_for_convergence()
    await a.stop()
    assert a.log == ["dropped 2 queued tasks or wakes of agent x at shutdown"]


async def test_result_is_stored_once_the_disk_has_space(cluster, clock):
    async def fill_disk(task):
        a.database.full = True
        return ""

    a = await cluster.start_node(functions={"x": fill_disk})
    cluster.call_in_background(a.post("/task", agent="x", message="m"))
    await trio.sleep(20)
    assert a.get_event_types() == ["task:started"]
    a.database.full = False
    await trio.sleep(10)
    await a.restart()
    assert (await a.get("/traces")).json["traces"][0]["status"] == "ok"
    assert a.get_event_types() == ["task:started", "task:completed"]


async def test_a_session_is_not_idle_while_its_task_runs(cluster, clock):
    a = await cluster.start_node(functions={"x": run_slow_agent}, agents={"x": {"sessionIdle": 1}})
    cluster.call_in_background(a.post("/task", agent="x", message="m"))
    await trio.sleep(5)
    await a.post("/task", agent="x", message="m")
    assert a.get_events(type="session:rotated") == []


async def test_node_starts_on_full_disk_and_closes_interrupted_task_later(cluster, clock):
    a = await cluster.start_node(functions={"x": run_slow_agent})
    cluster.call_in_background(a.post("/task", agent="x", message="m"))
    await cluster.wait_for_convergence()
    await a.stop(crash=True)
    a.database.full = True
    await a.start()
    await trio.sleep(20)
    a.database.full = False
    await trio.sleep(10)
    assert (await a.get("/traces")).json["traces"][0]["status"] == "error"


async def test_stream_and_announce_raise_after_shutdown(cluster, clock):
    a = await cluster.start_node()
    stream = a.bus.stream(kind="status")
    [event] = await a.publish()
    await a.stop()
    assert await anext(stream) == event
    with pytest.raises(trio.ClosedResourceError):
        await anext(stream)
    with pytest.raises(trio.ClosedResourceError):
        await anext(a.bus.stream())
    with pytest.raises(trio.ClosedResourceError):
        await a.node.announcer.announce("text")


async def test_reload_applies_to_queued_tasks(cluster, clock):
    a = await cluster.start_node(functions={"x": run_slow_agent}, agents={"x": {"maxConcurrent": 1}})
    for _ in range(3):
        cluster.call_in_background(a.post("/task", agent="x", message="m"))
    await trio.sleep(1)
    await a.reload(agents={"x": {"maxConcurrent": 3, "timeout": 2}})
    await trio.sleep(3)
    assert [e.summary for e in a.get_events(type="task:completed")] == ["failed after 2000ms"] * 2


async def test_resource_shortage_delays_task_and_does_not_count_towards_timeout(cluster, clock):
    async def start_after_shortage(task):
        if trio.current_time() < 60:
            raise ResourceShortageError("too many open files")
        return "done"

    a = await cluster.start_node(functions={"x": start_after_shortage}, agents={"x": {"timeout": 1}})
    assert (await a.post("/task", agent="x", message="m")).json["content"] == "done"
    assert a.log == ["a task of x is delayed until it can start: too many open files"]


async def test_socket_shortage_delays_forward(cluster, clock):
    await cluster.start_node("b", agents=ECHO)
    a = await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    request, end_time = a.host.client.request, trio.current_time() + 60

    def request_after_shortage(method, url, *arguments):
        if url.endswith("/task") and "127.0.0.1" not in url and trio.current_time() < end_time:
            raise SocketShortageError("no buffer space available")
        return request(method, url, *arguments)

    a.host.client.request = request_after_shortage
    assert (await a.post("/mesh/task", peer="b", agent="echo", message="m")).status == 200
    assert "a forward to b is delayed until it can start: no buffer space available" in a.log


@pytest.mark.parametrize("exit_mode", ["error", "timeout"])
async def test_trace_keeps_stdout_tail_of_failed_command(cluster, clock, exit_mode):
    async def run_command(command):
        command.stdout.extend(b"x" * 100_000 + b"quota exceeded\n")
        await trio.sleep(0 if exit_mode == "error" else 3600)
        raise CommandError("exited with status 1")

    a = await cluster.start_node(agents={"x": {"command": ["x"], "workspace": "."}})
    object.__setattr__(a.node.runtime, "run_command", run_command)
    response = (await a.post("/task", agent="x", message="m")).json
    trace = (await a.get(f"/traces/{response['taskId']}")).json["task"]
    assert (response["content"], trace["status"]) == ("", exit_mode)
    assert trace["finalResponse"].endswith("xquota exceeded")
    assert len(trace["finalResponse"]) <= STDOUT_TAIL_BYTES
    assert "quota" not in repr(a.dispatched)


@pytest.mark.parametrize("path", ["/task", "/mesh/task", "/channels/chat/messages"])
@pytest.mark.parametrize("stream", [False, True])
async def test_forwarded_task_continues_after_caller_disconnects(cluster, clock, path, stream):
    b = await cluster.start_node("b", functions={"x": run_slow_agent})
    a = await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    cluster.network.get_link("a", "b").degrade(latency=(1, 1))
    with trio.move_on_after(0.1):
        await a.post(path, peer="b", agent="x", message="m", text="@x m", chatId="c", stream=stream)
    await trio.sleep(30)
    assert [trace["status"] for trace in (await b.get("/traces")).json["traces"]] == ["ok"]
