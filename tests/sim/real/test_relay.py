"""A relay between a real client and a real server."""

import json
import random
from types import SimpleNamespace

import pytest
import trio

from feedmesh.sim.real.relay import Relays
from feedmesh.transport import Response, Route, TransportError
from feedmesh.transport.http.client import HttpClient
from feedmesh.transport.http.server import HttpServer
from feedmesh.transport.memory import Network, Observer, Proxy


@pytest.fixture
async def relay(nursery):
    """Links from `a` to `b`. On `b`, `/echo` returns the request and `/stream` stays open indefinitely."""
    stream_closed = trio.Event()

    async def handle_echo(request):
        echoed = {**request.headers, **request.query, "body": (await request.read_body()).decode()}
        return Response(201, {"x-from": "b"}, json.dumps(echoed).encode())

    async def write_stream(send):
        try:
            await send(b"0123456789")
            await trio.sleep_forever()
        finally:
            stream_closed.set()

    async def handle_stream(request):
        return Response(200, {}, write_stream)

    async def handle_health(request):
        return Response(200, {}, b'{"uptime": 1.5}')

    async def admit_request(source, target, path):
        pass

    async with HttpClient() as client:
        network = Network(random.Random(1))
        relays = Relays(network, Observer(), client, nursery, admit_request)
        relays.add_machine("a")
        relays.add_machine("b")
        routes = [
            Route("POST", "/echo", handle_echo),
            Route("GET", "/stream", handle_stream),
            Route("GET", "/health", handle_health),
        ]
        relays.node_urls["b"] = await nursery.start(HttpServer("127.0.0.1:0").serve, routes)

        async def post(source="a"):
            url = relays.get_url(source, "b") + "/echo?q=a%26b"
            async with client.request("POST", url, {"authorization": "Bearer right"}, b"hello") as response:
                assert (response.status, response.headers["x-from"]) == (201, "b")
                return json.loads(await read_body(response))

        yield SimpleNamespace(
            relays=relays,
            link=network.get_link("a", "b"),
            left=stream_closed,
            post=post,
            get=lambda path: client.request("GET", relays.get_url("a", "b") + path, {}),
        )


async def read_body(response, chunks=None):
    chunks = [] if chunks is None else chunks
    while chunk := await response.receive():
        chunks.append(chunk)
    return b"".join(chunks)


async def test_request_is_forwarded_and_only_remote_request_gets_forwarded_for_header(relay):
    remote, local = await relay.post("a"), await relay.post("b")
    assert (remote["q"], remote["body"], remote["authorization"]) == ("a&b", "hello", "Bearer right")
    assert (remote["host"], remote["x-forwarded-for"]) == ("b:18800", "192.0.2.1")
    assert local["host"].startswith("127.0.0.1:")
    assert "x-forwarded-for" not in local


async def test_dropping_link_delays_request_until_healed(relay):
    responses = []

    async def send_request():
        responses.append(await relay.post())

    relay.link.drop()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(send_request)
        await trio.sleep(0.05)
        assert not responses
        relay.link.heal()
    assert responses


async def test_reset_closes_both_ends_of_stream_and_fails_next_request(relay):
    async with relay.get("/stream") as response:
        await response.receive()
        relay.link.reset()
        with pytest.raises(TransportError):
            await response.receive()
        await relay.left.wait()
    with pytest.raises(TransportError):
        await relay.post()


async def test_degraded_link_splits_and_truncates_response(relay):
    relay.link.degrade(slice_bytes=3, break_after_bytes=7)
    chunks = []
    with pytest.raises(TransportError):
        async with relay.get("/stream") as response:
            await read_body(response, chunks)
    assert chunks == [b"012", b"345", b"6"]


async def test_a_proxy_can_change_the_token(relay):
    relay.link.add_proxy(Proxy(authorization="Bearer wrong"))
    assert (await relay.post())["authorization"] == "Bearer wrong"


async def test_client_disconnect_closes_server_stream(relay):
    async with relay.get("/stream") as response:
        assert await response.receive() == b"0123456789"
    await relay.left.wait()


async def test_request_to_stopped_node_fails(relay):
    del relay.relays.node_urls["b"]
    with pytest.raises(TransportError):
        await relay.post()


async def test_uptime_is_scaled_to_follower_clock_speed(relay):
    relay.relays.clock_speeds |= {"a": 10, "b": 1}
    async with relay.get("/health") as response:
        assert json.loads(await read_body(response)) == {"uptime": 15}
