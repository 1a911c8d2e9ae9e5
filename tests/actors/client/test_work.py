"""The client's tasks and workflow runs, in simulated time."""

import pytest
import trio

from feedmesh import NodeError, SignalResponse, TaskError
from feedmesh.transport import Response
from tests.actors.client.test_client import connect_client

WORKFLOWS = {"a/b c": {"steps": [{"sleep": "1s"}, {"waitFor": "go"}]}}


async def describe_session(task):
    await trio.sleep(120)  # longer than the timeout of other requests
    return f"{task.message} {task.chat_id} {task.fresh}"


async def raise_error(task):
    raise ValueError("out of disk")


async def test_task_outlasts_the_request_timeout_locally_and_on_a_peer(cluster, clock):
    await cluster.start_node("b", functions={"remote": describe_session})
    await cluster.start_node(follows=["b"], functions={"local": describe_session})
    await cluster.wait_for_convergence()
    async with connect_client(cluster) as client:
        local = await client.send_task("local", "x", chat_id="7", fresh=True)
        remote = await client.send_task("remote", "y", peer="b", chat_id="8")
    assert (local.output, remote.output.split()[:2], local.is_queued) == ("x 7 True", ["y", "8"], False)


async def test_failed_task_raises_with_the_id_of_its_trace(cluster, clock):
    a = await cluster.start_node(functions={"broken": raise_error})
    async with connect_client(cluster) as client:
        with pytest.raises(TaskError, match="out of disk") as raised:
            await client.send_task("broken", "x")
        with pytest.raises(NodeError, match="message") as rejected:
            await client.send_task("broken", "")
    assert (await a.get(f"/traces/{raised.value.task_id}")).status == 200
    assert (type(rejected.value), rejected.value.status) == (NodeError, 400)


async def test_task_that_agentx_queued_is_no_error(cluster, clock):
    async def list_events(request):
        return Response(200, {}, b'{"events": []}')

    async def queue_task(request):
        return Response(500, {}, b'{"error": "__queued__:collect:1"}')

    await cluster.serve_routes("a", {"GET /events/recent": list_events, "POST /task": queue_task})
    async with connect_client(cluster) as client:
        assert (await client.send_task("coder", "x")).is_queued


async def test_early_signal_is_stored_only_with_a_run_id(cluster, clock):
    await cluster.start_node(workflows=WORKFLOWS)
    async with connect_client(cluster) as client:
        run_id = (await client.start_run("a/b c", {"n": 1})).run_id
        assert await client.send_signal("go") == SignalResponse(0, early=1)
        assert (await client.send_signal("go", {"m": 2}, run_id=run_id)).stored
        run = await client.wait_for_run(run_id)
    assert (run.status, run.input, run.steps[1].values) == ("completed", {"n": 1}, {"m": 2})


async def test_run_is_canceled_once_and_invalid_calls_raise(cluster, clock):
    await cluster.start_node(workflows=WORKFLOWS)
    async with connect_client(cluster) as client:
        run_id = (await client.start_run("a/b c")).run_id
        await client.cancel_run(run_id)
        assert (await client.get_run(run_id)).status == "canceled"
        with pytest.raises(NodeError, match="409"):
            await client.cancel_run(run_id)
        with pytest.raises(NodeError, match="unknown workflow missing"):
            await client.start_run("missing")
        with pytest.raises(ValueError, match="`run_id` must not be ''"):
            await client.get_run("")
    with pytest.raises(RuntimeError, match="block has ended"):
        await client.get_run(run_id)
