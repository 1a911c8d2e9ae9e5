"""Tests of `/events/ws` that send raw JSON messages, without the client library."""

import json
from base64 import urlsafe_b64encode

import pytest
import trio

from feedmesh.transport import TransportError, UpgradeRejectedError
from feedmesh.transport.memory import Network
from tests.actors.cluster import LOOPBACK_URL, TOKEN

EVENT = {"kind": "status", "type": "status", "summary": "hello"}


def open_local_websocket(node, query=""):
    return node.host.client.open_socket(f"{LOOPBACK_URL}/events/ws?{query}", {})


def open_remote_websocket(cluster, headers, query=""):
    return cluster.remote_client.open_socket(f"{Network.get_url('a')}/events/ws?{query}", headers)


async def receive_json(messages):
    return json.loads(await messages.receive())


async def send_and_wait_for_ack(messages, message):
    await messages.send(message if isinstance(message, str) else json.dumps(message))
    while "ack" not in (response := await receive_json(messages)):
        pass
    return response


async def test_stream_opens_with_cursor_and_sends_only_matching_events(cluster, clock):
    a = await cluster.start_node()
    async with open_local_websocket(a, "kind=deploy") as messages:
        opening = await receive_json(messages)
        assert (opening["events"], opening["node"], opening["heartbeat"]) == ([], "a", 15)
        await a.publish()
        [matching] = await a.publish(kind="deploy")
        page = await receive_json(messages)
        assert [event["id"] for event in page["events"]] == [matching.id]
        assert await receive_json(messages) == {"events": [], "cursor": page["cursor"]}  # a heartbeat


async def test_resume_from_cursor_reports_gap_for_evicted_events(cluster, clock):
    a = await cluster.start_node(events={"ringSize": 3})
    async with open_local_websocket(a) as messages:
        cursor = (await receive_json(messages))["cursor"]
    published = await a.publish(5)
    async with open_local_websocket(a, f"cursor={cursor}") as messages:
        _, gap, page = [await receive_json(messages) for _ in range(3)]
    assert gap["gap"] == "evicted"
    assert [event["id"] for event in page["events"]] == [event.id for event in published[2:]]


async def test_an_acknowledged_publish_can_already_be_read(cluster, clock):
    a = await cluster.start_node()
    async with open_local_websocket(a, "events=none") as messages:
        await receive_json(messages)
        await messages.send(json.dumps({"publish": [EVENT, EVENT], "seq": "first"}))
        ack = await receive_json(messages)
        retained = (await a.get("/events/recent", kind="status")).json["events"]
        assert ack == {"ack": "first", "ids": [event["id"] for event in retained]}
        assert (await receive_json(messages))["events"] == []


@pytest.mark.parametrize(
    ("message", "seq", "expected_error"),
    [
        ({"publish": [EVENT, {"kind": "status"}], "seq": 1}, 1, "`type`"),
        ({"publish": [EVENT, EVENT | {"kind": "mesh"}], "seq": 2}, 2, "only the node"),
        ({"publish": [EVENT] * 10_001, "seq": 3}, 3, "10,000"),
        ({"seq": 4}, 4, "`publish`"),
        ("{", None, "truncated"),
        ("[" * 200 + "]" * 200, None, "64 levels"),
    ],
)
async def test_invalid_message_publishes_nothing_and_leaves_websocket_usable(
    cluster, clock, message, seq, expected_error
):
    a = await cluster.start_node()
    async with open_local_websocket(a) as messages:
        error_ack = await send_and_wait_for_ack(messages, message)
        assert (error_ack["ack"], expected_error in error_ack["error"], a.get_events(kind="status")) == (
            seq,
            True,
            [],
        )
        assert len((await send_and_wait_for_ack(messages, {"publish": [EVENT]}))["ids"]) == 1


@pytest.mark.parametrize(
    ("headers", "query", "status"),
    [
        ({}, "", 401),
        ({}, f"token={TOKEN}", 401),
        ({"sec-websocket-protocol": "feedmesh, feedmesh.token.d3Jvbmc"}, "", 401),
        ({"authorization": f"Bearer {TOKEN}", "origin": "http://other.example"}, "", 403),
        ({"authorization": f"Bearer {TOKEN}"}, "cursor=nonsense", 400),
    ],
)
async def test_websocket_upgrade_is_rejected_with_same_status_as_sse(cluster, clock, headers, query, status):
    await cluster.start_node()
    with pytest.raises(UpgradeRejectedError) as raised:
        async with open_remote_websocket(cluster, headers, query):
            pass
    assert raised.value.status == status


async def test_token_is_accepted_as_subprotocol(cluster, clock):
    await cluster.start_node()
    token = urlsafe_b64encode(TOKEN.encode()).decode().rstrip("=")
    async with open_remote_websocket(
        cluster, {"sec-websocket-protocol": f"feedmesh, feedmesh.token.{token}"}
    ) as messages:
        assert (await receive_json(messages))["node"] == "a"


async def test_revoking_token_closes_its_websocket(cluster, clock):
    a = await cluster.start_node()
    async with open_remote_websocket(cluster, {"authorization": f"Bearer {TOKEN}"}) as messages:
        assert "ids" in await send_and_wait_for_ack(messages, {"publish": [EVENT]})
        await a.reload(auth={"token": "another"})
        with pytest.raises(TransportError):
            await send_and_wait_for_ack(messages, {"publish": [EVENT]})
    assert len(a.get_events()) == 1


async def test_closed_websocket_is_unregistered_and_stalled_one_is_disconnected(cluster, clock, monkeypatch):
    monkeypatch.setattr("feedmesh.actors.readers.MAX_BACKLOG_BYTES", 300_000)
    a = await cluster.start_node()
    async with open_local_websocket(a):
        pass
    await trio.sleep(1)
    assert a.node.readers.count == 0
    async with open_local_websocket(a) as messages:
        for _ in range(10):
            await a.publish(500)
            await trio.sleep(0.1)
        assert (a.node.readers.count, a.node.readers.lag_disconnect_count) == (0, 1)
        with pytest.raises(TransportError):  # noqa: PT012
            while True:
                await messages.receive()


async def test_messages_sent_just_before_the_close_are_published(cluster, clock):
    a = await cluster.start_node()
    async with open_local_websocket(a) as messages:
        for sequence_number in range(50):
            await messages.send(json.dumps({"publish": [EVENT], "seq": sequence_number}))
    await cluster.wait_for_convergence()
    assert len(a.get_events(summary="hello")) == 50
