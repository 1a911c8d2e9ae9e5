"""Tests of access control: loopback trust, tokens and the same-origin check."""

import base64

import pytest

from feedmesh.actors.node_state import NodeState
from feedmesh.actors.server.access import Access, AccessControl, is_cross_origin
from feedmesh.actors.settings.types import AuthSettings, MeshSettings, Peer, Settings
from feedmesh.actors.work.task_tokens import TaskTokens
from feedmesh.transport import Request
from tests.actors.cluster import TOKEN

SETTINGS = Settings(
    auth=AuthSettings(token="ours"), mesh=MeshSettings(peers=(Peer(name="b", url="u", token="theirs"),))
)


def is_allowed(request, access, settings):
    return AccessControl(NodeState("a", settings), TaskTokens(None), None).is_allowed(request, access)


def make_request(remote="127.0.0.1", is_same_user=True, **headers):
    headers = {"host": "127.0.0.1:18800"} | {name.replace("_", "-"): value for name, value in headers.items()}
    return Request("GET", "/", {}, headers, remote, {}, None, is_same_user=is_same_user)


@pytest.mark.parametrize("remote", ["127.0.0.1", "127.8.8.8", "::1", "::ffff:127.0.0.1"])
@pytest.mark.parametrize("host", ["127.0.0.1:1", "LOCALHOST", "[::1]:18800"])
def test_loopback_request_needs_no_token(remote, host):
    assert is_allowed(make_request(remote, host=host), Access.READ, SETTINGS)


@pytest.mark.parametrize(
    "http_request",
    [
        make_request(x_forwarded_for="127.0.0.1"),
        make_request(is_same_user=False),
        make_request(via="1.1 proxy"),
        make_request(x_forwarded_proto="https"),
        make_request(x_real_ip="127.0.0.1"),
        make_request(forwarded="for=127.0.0.1"),
        make_request(host="other.example"),
        make_request(host="localhost.other.example"),
        make_request(host=""),
        make_request("192.0.2.1"),
        make_request("192.0.2.1", x_forwarded_for="127.0.0.1"),
        make_request("192.0.2.1", authorization="Bearer wrong"),
        make_request("192.0.2.1", authorization="Bearer "),
        make_request("192.0.2.1", authorization="Bearer é"),
        make_request("192.0.2.1", authorization="Basic ours"),
        make_request("192.0.2.1", sec_websocket_protocol="feedmesh.token.é"),
        make_request("192.0.2.1", sec_websocket_protocol="feedmesh.token.b3V+ycw"),
    ],
)
def test_non_local_request_without_valid_token_is_rejected(http_request):
    assert not is_allowed(http_request, Access.READ, SETTINGS)
    assert not is_allowed(http_request, Access.READ, Settings())


def test_node_and_peer_tokens_are_accepted_in_header_or_subprotocol():
    protocols = "feedmesh, feedmesh.token." + base64.urlsafe_b64encode(b"ours").decode().rstrip("=")
    for headers in (
        {"authorization": "Bearer ours"},
        {"authorization": "bearer theirs"},
        {"sec_websocket_protocol": protocols},
    ):
        assert is_allowed(make_request("192.0.2.1", **headers), Access.READ, SETTINGS)


def test_loopback_trust_can_be_disabled_and_never_replaces_api_key():
    assert not is_allowed(make_request(), Access.READ, Settings(auth=AuthSettings(trust_loopback=False)))
    assert not is_allowed(make_request(authorization="Bearer ours"), Access.API_KEY, SETTINGS)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, False),
        ({"origin": "http://127.0.0.1:18800"}, False),
        ({"origin": "https://mesh.example", "sec_fetch_site": "same-origin"}, False),
        ({"origin": "http://127.0.0.1:3000", "sec_fetch_site": "same-site"}, True),
        ({"origin": "https://other.example"}, True),
        ({"origin": "null"}, True),
        ({"sec_fetch_site": "cross-site"}, True),
        ({"sec_fetch_site": "same-site"}, True),
        ({"sec_fetch_site": "none"}, False),
    ],
)
def test_cross_origin_requests_are_detected(headers, expected):
    assert is_cross_origin(make_request(**headers)) == expected


def test_unknown_socket_owner_is_local_only_on_node_without_token():
    assert not is_allowed(make_request(is_same_user=None), Access.READ, SETTINGS)
    assert is_allowed(make_request(is_same_user=None), Access.ADMIN, Settings())


async def test_link_from_another_site_opens_dashboard_but_no_other_route(cluster, clock):
    a = await cluster.start_node()
    headers = {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"}
    assert (await a.send_request("GET", "/", headers=headers)).status == 200
    assert (await a.send_request("GET", "/mesh", headers=headers)).status == 403


async def test_cross_origin_request_gets_403_even_with_token(cluster, clock):
    a = await cluster.start_node()
    headers = {"origin": "https://other.example", "authorization": f"Bearer {TOKEN}"}
    assert (await a.send_request("POST", "/mesh/announce", {"text": "hi"}, headers)).status == 403


async def test_health_hides_peers_from_unauthenticated_client(cluster, clock):
    a = await cluster.start_node(follows=["b"], agents={"x": {}}, node={"id": "private-id"})
    health = (await a.send_request("GET", "/health", from_remote_host=True)).json
    assert health.pop("uptime") >= 0
    assert health == {
        "status": "ok",
        "node": {"id": "a", "name": "a"},
        "agents": [{"id": "x"}],
        "crons": [],
        "mesh": [],
    }
    assert (await a.get("/health")).json["mesh"][0]["peer"] == "b"
