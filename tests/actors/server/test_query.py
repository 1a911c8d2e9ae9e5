"""Tests that no part of a request's query or body encoding is ignored."""

import gzip

import pytest

from tests.actors.cluster import API_KEY

API_KEY_HEADERS = {"authorization": f"Bearer {API_KEY}"}
DRAFT = '{"kind": "build", "type": "ok", "summary": "é"}'
AUDIT_ENTRY = '{"category": "tool", "event": "tool.start", "source": "worker", "data": {"é": 1}}'


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("/traces?rootId=r", "'rootId': /traces takes agentId, status, limit, cursor"),
        ("/events/recent?kinds=", "'kinds'"),
        ("/mesh?peer=b", "takes no parameters"),
        ("/events/recent?agent=x&agent=y", "`agent` is repeated"),
        ("/events?kind=build", "'kind': /events without format=envelope takes"),
        ("/events?format=envelope&workflow=release", "'workflow'"),
        ("/events?format=json", "`format` must be envelope"),
        ("/events/recent?origin=remote", "`origin` must be local"),
        ("/events/recent?origin=local&node=b", "conflicts with `node`"),
    ],
)
async def test_unusable_query_is_400_and_names_the_cause(cluster, clock, target, cause):
    a = await cluster.start_node()
    response = await a.send_request("GET", target)
    assert response.status == 400
    assert cause in response.json["error"]


@pytest.mark.parametrize(
    "query", ["kind=x&kind=y", "type=x,y&type=x&limit=9&limit=9", "kind=x,y,z,w&skip=z&skip=w&_=1"]
)
async def test_repeated_list_filters_are_combined(cluster, clock, query):
    a = await cluster.start_node()
    for name in "xyzw":
        await a.publish(kind=name, type=name)
    events = (await a.send_request("GET", f"/events/recent?{query}")).json["events"]
    assert [event["kind"] for event in events] == ["x", "y"]


@pytest.mark.parametrize("path", ["/api/events", "/api/events/counts", "/health", "/"])
async def test_audit_and_open_routes_ignore_unknown_parameters(cluster, clock, path):
    a = await cluster.start_node()
    assert (await a.send_request("GET", f"{path}?x=1&x=2", headers=API_KEY_HEADERS)).status == 200


@pytest.mark.parametrize("path", ["/events/publish", "/api/events"])
async def test_content_encoding_is_415(cluster, clock, path):
    a = await cluster.start_node()
    headers = {"content-encoding": "gzip"} | (API_KEY_HEADERS if path.startswith("/api") else {})
    response = await a.send_request("POST", path, gzip.compress(DRAFT.encode()), headers)
    assert (response.status, response.headers["accept-encoding"]) == (415, "identity")
    assert "gzip" in response.json["error"]


@pytest.mark.parametrize(("path", "text"), [("/events/publish", DRAFT), ("/api/events", AUDIT_ENTRY)])
async def test_utf8_bom_is_accepted(cluster, clock, path, text):
    a = await cluster.start_node()
    headers = API_KEY_HEADERS if path.startswith("/api") else {}
    assert (await a.send_request("POST", path, text.encode("utf-8-sig"), headers)).status in (200, 201)


@pytest.mark.parametrize(
    ("body", "encoding"),
    [(gzip.compress(DRAFT.encode()), "gzip"), (DRAFT.encode("utf-16"), "UTF-16")],
    ids=["gzip", "utf-16"],
)
async def test_undeclared_body_encoding_is_400_and_is_named(cluster, clock, body, encoding):
    a = await cluster.start_node()
    response = await a.send_request("POST", "/events/publish", body)
    assert response.status == 400
    assert encoding in response.json["error"]
