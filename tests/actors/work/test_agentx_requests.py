"""Requests that AgentX accepts, and the responses that it gives."""

import json

import pytest

from feedmesh.actors.events.sse import SseParser
from feedmesh.transport import Response
from tests.actors.mesh.stub_peers import make_response_handler

ECHO = {"echo": {"builtin": "echo"}}


async def get_session_id(task):
    return task.session_id


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ({"chatId": "c", "group": "g", "sender": "s"}, ("api", "c")),
        ({"chatId": "", "group": "g", "sender": "s"}, ("api", "g")),
        ({"channel": "", "sender": "s"}, ("api", "s")),
        ({"channel": "chat", "chatId": "c" * 5000}, ("chat", "c" * 5000)),
        ({}, ("api", "default")),
    ],
)
async def test_session_key_is_first_of_chat_id_group_and_sender(cluster, clock, context, expected):
    a = await cluster.start_node(agents=ECHO, node={"defaultAgent": "echo"})
    task_id = (await a.post("/task", message="m", context=context)).json["taskId"]
    trace = (await a.get(f"/traces/{task_id}")).json["task"]
    assert (trace["channel"], trace["chatId"]) == expected


@pytest.mark.parametrize(("fields", "session_count"), [({}, 2), ({"freshSession": False}, 1)])
async def test_sender_agent_id_implies_fresh_session_across_a_forward(cluster, clock, fields, session_count):
    await cluster.start_node("b", functions={"x": get_session_id})
    a = await cluster.start_node(follows=["b"])
    body = {"peer": "b", "agent": "x", "message": "m", "senderAgentId": "s", **fields}
    assert len({(await a.post("/mesh/task", **body)).json["response"] for _ in range(2)}) == session_count


async def test_health_describes_agents_only_to_trusted_caller(cluster, clock):
    a = await cluster.start_node(agents={"x": {"name": "Coder", "command": ["cat"], "workspace": "/srv"}})
    expected = {"id": "x", "name": "Coder", "tier": "command", "workspace": "/srv"}
    assert (await a.get("/health")).json["agents"] == [expected]
    response = await a.send_request("GET", "/health", from_remote_host=True)
    assert response.json["agents"] == [{"id": "x"}]


@pytest.mark.parametrize(
    ("length", "by", "expected"), [(280, None, None), (281, None, True), (280, "ops", True)]
)
async def test_announcement_response_reports_truncation(cluster, clock, length, by, expected):
    a = await cluster.start_node()
    assert (await a.post("/mesh/announce", text="x" * length, by=by)).json.get("truncated") is expected


async def test_post_events_publishes_custom_event(cluster, clock):
    a = await cluster.start_node(agents=ECHO)
    event = (await a.post("/events", name="deployed", summary="v2", ref="r", by="echo")).json["event"]
    assert {
        "kind": "custom",
        "type": "deployed",
        "summary": "v2",
        "ref": "r",
        "agentId": "echo",
    }.items() <= event.items()
    assert a.get_events(id=event["id"])
    assert (await a.post("/events", summary="v2")).status == 400


async def test_forward_passes_whole_context(cluster, clock):
    async def return_context(request):
        context = json.loads(await request.read_body())["context"]
        return Response(200, {}, json.dumps({"content": json.dumps(context)}).encode())

    await cluster.serve_routes("b", {"POST /task": return_context})
    a = await cluster.start_node(follows=["b"])
    context = {"sender": "s", "history": [{"text": "é"}]}
    response = await a.post("/mesh/task", peer="b", agent="x", message="m", context=context)
    assert json.loads(response.json["response"]) == context


@pytest.mark.parametrize("path", ["/task", "/mesh/task"])
@pytest.mark.parametrize(
    ("fields", "headers"), [({"stream": True}, {}), ({}, {"accept": "text/event-stream"})]
)
async def test_task_streams_by_field_or_accept_header(cluster, clock, path, fields, headers):
    await cluster.start_node("b", agents=ECHO)
    a = await cluster.start_node(follows=["b"], agents=ECHO)
    response = await a.send_request(
        "POST", path, {"peer": "b", "agent": "echo", "message": "m", **fields}, headers
    )
    assert [frame.event for frame in SseParser().feed(response.body)] == [b"start", b"text", b"done"]


@pytest.mark.parametrize(
    ("status", "body", "expected_status"),
    [
        (500, {"error": 'mesh fallback failed: Peer "c" /task error: 500: __queued__:collect:1'}, 200),
        (500, {"error": "exited with status 1: __queued__:collect:1"}, 500),
        (200, {"message": "login required"}, 500),
        (200, {"content": None}, 500),
        (200, {"content": ""}, 200),
    ],
)
async def test_forward_succeeds_only_with_content_or_queued_status(
    cluster, clock, status, body, expected_status
):
    await cluster.serve_routes("b", {"POST /task": make_response_handler(status, json.dumps(body).encode())})
    a = await cluster.start_node(follows=["b"])
    assert (await a.post("/mesh/task", peer="b", agent="x", message="m")).status == expected_status
