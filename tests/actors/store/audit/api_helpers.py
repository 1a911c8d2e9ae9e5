"""Helpers that call a test node's audit routes."""

from urllib.parse import urlencode

from tests.actors.cluster import API_KEY

AUTH_HEADERS = {"authorization": f"Bearer {API_KEY}"}

# The node's own records never have this source, so filtering by it selects the events that a test wrote.
EVENT = {"category": "skill", "event": "skill.invoke", "source": "cli"}


async def send_post(node, body, path=""):
    return await node.send_request("POST", f"/api/events{path}", body, AUTH_HEADERS)


async def send_get(node, path="", **query):
    return await node.send_request("GET", f"/api/events{path}?{urlencode(query)}", headers=AUTH_HEADERS)


async def write_event(node, **fields):
    response = await send_post(node, EVENT | fields)
    assert response.status == 201, response.body
    return response.json["event"]


async def write_batch(node, events):
    response = await send_post(node, {"events": [EVENT | fields for fields in events]}, "/batch")
    assert response.status == 201, response.body
    return response.json


async def list_events(node, **query):
    response = await send_get(node, **query)
    assert response.status == 200, response.body
    return response.json["events"]


async def count_events(node, **query):
    response = await send_get(node, "/counts", **query)
    assert response.status == 200, response.body
    return [(entry["event"], entry["count"]) for entry in response.json["counts"]]
