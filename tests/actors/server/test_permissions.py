"""Tests of permissions: every route with every kind of caller, task tokens, and token rotation."""

import json
import re
from contextlib import suppress
from dataclasses import replace

import pytest
import trio

from feedmesh.actors.server.access import Caller
from feedmesh.actors.server.route_table import ENDPOINTS
from feedmesh.actors.settings.document import DocumentError, build_document
from feedmesh.actors.settings.validation import build_settings
from feedmesh.transport import Request, Response, TransportError
from feedmesh.transport.memory import Network
from tests.actors.cluster import API_KEY, TOKEN

ALL = ["read", "publish", "execute", "approve", "admin"]
WORKER = ALL[:3]
# The first pattern that matches `METHOD path` gives the expected requirement. A new route must match one.
EXPECTED_ACCESS = {
    r"GET /(health|caller|\.well-known/.*)|\* \*": "open",  # the Quart app checks each view's own permission
    r"\w+ /api/events.*": "api_key",
    r"POST /reload": "admin",
    r"(DELETE|POST) /consumers/.*": "admin",
    r"(GET|PUT) /consumers.*": "read",
    r"GET /user-tasks": "execute or approve",
    r"POST /user-tasks/.*": "approve",
    r"POST /(events|events/publish|mesh/announce)": "publish",
    r"\w+ /(task|mesh/task|channels|traces|reminders|runs|workflows|api/workflows).*": "execute",
    r"(GET|WEBSOCKET) /(events.*|agents/<id>/events|mesh(/followers)?|metrics)": "read",
}
NAMED_TOKENS = [{"name": name, "token": f"{name}-token", "permissions": [name]} for name in ALL]
PEERS = [
    {"name": "b", "url": "http://b", "token": "b-token"},
    {"name": "c", "url": "http://c", "token": "c-token", "permissions": ["read"]},
]
LOCAL, REMOTE = "127.0.0.1", "192.0.2.1"


def get_expected_access(endpoint):
    route = f"{endpoint.method} {endpoint.pattern}"
    return next(access for pattern, access in EXPECTED_ACCESS.items() if re.fullmatch(pattern, route))


def make_request(address, token=None):
    headers = {"host": "localhost"} | ({"authorization": f"Bearer {token}"} if token else {})
    return Request("GET", "/", {}, headers, address, {}, None)


async def respond_no_content(request):
    return Response(204)


@pytest.mark.parametrize(
    ("auth", "address", "token", "granted"),
    [
        ({"token": None, "tokens": []}, LOCAL, None, ALL),
        ({"token": None, "tokens": []}, REMOTE, None, []),
        ({}, LOCAL, None, ["read", "publish"]),
        ({}, LOCAL, "wrong", ["read", "publish"]),
        ({"localPermissions": ["approve"]}, LOCAL, None, ["approve"]),
        ({"localPermissions": ALL, "trustLoopback": False}, LOCAL, None, []),
        ({}, REMOTE, None, []),
        ({}, REMOTE, "wrong", []),
        ({}, REMOTE, TOKEN, ALL),
        ({}, REMOTE, API_KEY, ["api_key"]),
        ({}, REMOTE, "b-token", WORKER),
        ({}, LOCAL, "c-token", ["read"]),
        *(({}, LOCAL, f"{name}-token", [name]) for name in ALL),
    ],
)
async def test_every_route_allows_exactly_the_callers_with_its_permission(
    cluster, clock, auth, address, token, granted
):
    a = await cluster.start_node(
        auth={"tokens": NAMED_TOKENS, "localPermissions": None} | auth,
        mesh={"enabled": False, "peers": [] if "token" in auth else PEERS},
    )
    endpoints = [replace(endpoint, handler=respond_no_content) for endpoint in ENDPOINTS]
    for endpoint, route in zip(endpoints, a.node.build_routes(endpoints), strict=True):
        response, access = await route.handler(make_request(address, token)), get_expected_access(endpoint)
        if {"open", *granted} & set(access.split(" or ")):
            assert response.status == 204, route
            continue
        is_forbidden = token not in (None, "wrong", API_KEY) and access != "api_key"
        assert response.status == (403 if is_forbidden else 401), route
        assert response.headers["www-authenticate"].startswith("Bearer ")
        assert access == "api_key" or f"`{access}` permission" in json.loads(response.body)["error"]


async def test_caller_route_reports_the_permissions_and_name_of_the_token(cluster, clock):
    a = await cluster.start_node(auth={"tokens": NAMED_TOKENS})
    for token, expected in (
        ("approve-token", {"permissions": ["approve"], "hasValidToken": True, "name": "approve"}),
        ("wrong", {"permissions": [], "hasValidToken": False}),
    ):
        headers = {"authorization": f"Bearer {token}"}
        response = await a.send_request("GET", "/caller", headers=headers, from_remote_host=True)
        assert response.json == {"nodeHasToken": True, **expected}


async def test_openapi_document_shows_each_permission(cluster, clock):
    paths = (await (await cluster.start_node()).get("/openapi.json")).json["paths"]
    assert paths["/reload"]["post"]["x-permission"] == "admin"
    assert paths["/task"]["post"]["security"][0] == {"meshToken": ["execute"]}
    assert paths["/health"]["get"]["security"] == []


@pytest.mark.parametrize(
    ("name", "query", "field"), [("read", "", "error"), ("publish", "?events=none", "ids")]
)
async def test_websocket_publish_needs_publish_permission(cluster, clock, name, query, field):
    a = await cluster.start_node(auth={"tokens": NAMED_TOKENS})
    url, headers = f"{Network.get_url('a')}/events/ws{query}", {"authorization": f"Bearer {name}-token"}
    async with cluster.remote_client.open_socket(url, headers) as socket:
        await socket.receive()
        await socket.send(json.dumps({"seq": 1, "publish": [{"kind": "k", "type": "t", "summary": "s"}]}))
        assert json.loads(await socket.receive())[field]
    assert len(a.get_events(kind="k")) == (field == "ids")


async def test_task_token_has_worker_permissions_and_its_stream_ends_with_the_task(
    cluster, clock, monkeypatch
):
    tokens = []

    async def run_command(command):
        tokens.append(command.env["MESH_TOKEN"])
        await trio.sleep(5)
        return "done"

    a = await cluster.start_node(agents={"coder": {"command": ["coder"]}})
    monkeypatch.setattr(
        a.node.services.task_tokens, "_runtime", replace(a.node.runtime, run_command=run_command)
    )
    cluster.call_in_background(a.post("/task", agent="coder", message="go"))
    await trio.sleep(1)
    request = make_request(REMOTE, tokens[0])
    task_id = a.get_events(type="task:started")[0].ref
    assert a.node.access.identify_caller(request) == Caller(frozenset(WORKER), True, "agent coder", task_id)
    with trio.fail_after(10), suppress(TransportError):
        await a.send_request(
            "GET",
            "/events?format=envelope",
            headers={"authorization": f"Bearer {tokens[0]}"},
            from_remote_host=True,
        )
    assert a.node.access.identify_caller(request) == Caller(frozenset())


async def test_token_rotation_drops_no_link_and_no_event(cluster, clock):
    nodes = [await cluster.start_node("a", follows=["b"]), await cluster.start_node("b", follows=["a"])]
    await trio.sleep(5)
    change_counts = [len(node.get_feed_changes()) for node in nodes]
    for token, other_tokens in ((TOKEN, ["new"]), ("new", [TOKEN]), ("new", [])):
        entries = [{"name": "rotation", "token": other, "permissions": ALL} for other in other_tokens]
        for node in nodes:
            assert (await node.reload(auth={"token": token, "tokens": entries})).status == 200
            for publisher in nodes:
                await publisher.publish(kind="k")
            await cluster.wait_for_convergence()
    assert [len(node.get_feed_changes()) for node in nodes] == change_counts
    assert [len(node.get_events(kind="k")) for node in nodes] == [12, 12]


@pytest.mark.parametrize(
    ("tokens", "peers", "message"),
    [
        ([], [{"name": "b", "url": "http://b", "permissions": ["read"]}], "uses `auth.token`"),
        ([], [PEERS[1] | {"token": TOKEN}], "uses `auth.token`"),
        ([], [PEERS[1], PEERS[0] | {"token": "c-token"}], "`c` has the same token"),
        ([NAMED_TOKENS[0] | {"token": TOKEN}], [], "`auth.token` has the same token"),
        ([NAMED_TOKENS[0], NAMED_TOKENS[0] | {"name": "other"}], [], "`read` has the same token"),
        ([NAMED_TOKENS[0] | {"token": ""}], [], "must not be empty"),
        ([NAMED_TOKENS[0] | {"permissions": ["write"]}], [], "write"),
    ],
)
def test_ineffective_permissions_are_config_errors(tokens, peers, message):
    with pytest.raises(DocumentError, match=message):
        build_settings(
            build_document({"auth": {"token": TOKEN, "tokens": tokens}, "mesh": {"peers": peers}}, "test")
        )
