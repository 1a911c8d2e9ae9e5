"""Tests for forwarding tasks to peers: lineage, loop detection and timeouts."""

import json

import trio

from feedmesh.transport import Response
from tests.actors.mesh.stub_peers import make_response_handler

ECHO = {"echo": {"builtin": "echo"}}


async def test_two_forwards_preserve_root_id_and_chain_parent_ids(cluster, clock):
    c = await cluster.start_node("c", agents=ECHO)
    b, a = await cluster.start_node("b", follows=["c"]), await cluster.start_node("a", follows=["b"])
    await cluster.wait_for_convergence()
    result = (await a.post("/mesh/task", peer="b", agent="echo", message="m")).json
    [first], [second] = a.get_events(type="forward", node="a"), b.get_events(type="forward", node="b")
    assert (result["response"], first.summary, first.agent_id) == ("m", "forwarded to echo on b", "echo")
    assert (second.root_id, second.parent_id) == (first.root_id, first.id)
    assert {(e.root_id, e.parent_id) for e in c.get_events(kind="agent")} == {(first.root_id, second.id)}
    assert (await b.get("/traces")).json == {"traces": []}


async def test_stale_cards_cannot_make_a_loop(cluster, clock):
    nodes = [await cluster.start_node(name, follows=[peer], agents=ECHO) for name, peer in ("ab", "bc", "ca")]
    await trio.sleep(61)
    for node in nodes:
        await node.reload(agents={})
    response = await nodes[0].post("/task", agent="echo", message="m")
    assert response.json["error"] == "on peer b: on peer c: no agent echo takes tasks on c"


async def test_a_task_that_agentx_sends_back_is_not_forwarded_again(cluster, clock):
    calls = []

    async def send_back(request):
        calls.append(body := json.loads(await request.read_body()))
        response = await a.post(
            "/task", agent="x", message="m", rootId=body["rootId"], parentEventId="theirs"
        )
        return Response(response.status, {}, response.body)

    card = make_response_handler(200, b'{"name": "b", "skills": [{"id": "x"}]}')
    await cluster.serve_routes("b", {"POST /task": send_back, "GET /.well-known/agent-card.json": card})
    a = await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    assert "no agent x" in (await a.post("/task", agent="x", message="m")).json["error"]
    assert len(calls) == 1
    assert calls[0]["parentEventId"] == a.get_events(type="forward")[0].id


async def test_a_queued_task_counts_as_accepted(cluster, clock):
    await cluster.serve_routes(
        "b", {"POST /task": make_response_handler(500, b'{"content": "", "error": "__queued__:collect:1"}')}
    )
    a = await cluster.start_node(follows=["b"])
    response = await a.post("/mesh/task", peer="b", agent="x", message="m")
    assert (response.status, response.json["response"], response.json["queued"]) == (200, "", True)


async def test_forward_is_not_retried_and_times_out_after_30_minutes(cluster, clock):
    a = await cluster.start_node(follows=["b"])
    assert "cannot be reached" in (await a.post("/mesh/task", peer="b", agent="x", message="m")).json["error"]
    cluster.network.get_link("a", "b").drop()
    assert "in time" in (await a.post("/mesh/task", peer="b", agent="x", message="m")).json["error"]
    assert (len(a.get_events(type="forward")), round(trio.current_time())) == (2, 1800)


async def test_identical_concurrent_tasks_are_not_treated_as_loop(cluster, clock):
    await cluster.start_node("b", agents=ECHO)
    a = await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    [cause] = await a.publish()
    for _ in range(2):
        cluster.call_in_background(
            a.post("/task", agent="echo", message="m", rootId=cause.root_id, parentEventId=cause.id)
        )
    await cluster.wait_for_convergence()
    assert len(a.get_events(type="task:completed")) == 2
