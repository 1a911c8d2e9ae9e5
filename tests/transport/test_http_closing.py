"""How the HTTP server keeps connections alive and closes them, and its handshake errors."""

from contextlib import suppress

import pytest
import trio
import trio.testing

from feedmesh.transport import CloseStatus, Response, Route, TransportError
from feedmesh.transport.http.connection import KEEP_ALIVE_TIMEOUT_S
from tests.transport.test_contract import make_websocket_route
from tests.transport.test_http import ROUTES, UPGRADE_REQUEST, read_until_closed, send_raw

pytestmark = pytest.mark.timeout(30)

ECHO_REQUEST = b"POST /echo HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nhi"


def encode_client_frame(opcode, payload):
    return bytes([0x80 | opcode, 0x80 | len(payload)]) + bytes(4) + payload


async def test_idle_connection_stays_open_until_the_keep_alive_timeout(serve_http, mock_clock):
    async with serve_http(*ROUTES) as server:
        stream = await send_raw(server, ECHO_REQUEST)
        assert (await stream.receive_some()).endswith(b"hi")
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(300)
        await stream.send_all(ECHO_REQUEST)
        assert (await stream.receive_some()).endswith(b"hi")
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(KEEP_ALIVE_TIMEOUT_S)
        assert await read_until_closed(stream) == b""


async def test_incomplete_second_request_has_the_request_timeout(serve_http, mock_clock):
    async with serve_http(*ROUTES) as server:
        stream = await send_raw(server, ECHO_REQUEST)
        await stream.receive_some()
        await trio.testing.wait_all_tasks_blocked()
        await stream.send_all(b"GET /")
        await trio.testing.wait_all_tasks_blocked(0.05)
        mock_clock.jump(11)
        assert await read_until_closed(stream) == b""


@pytest.mark.parametrize(
    ("target", "expected"), [(b"http://b:1/x?q=1", b"b:1 /x 1"), (b"HTTPS://b?q=2", b"b / 2")]
)
async def test_target_in_absolute_form_is_routed_and_replaces_host(serve_http, target, expected):
    async def describe_request(request):
        return Response(200, body=f"{request.headers['host']} {request.path} {request.query['q']}".encode())

    async with serve_http(
        Route("GET", "/", describe_request), Route("GET", "/x", describe_request)
    ) as server:
        stream = await send_raw(server, b"GET %b HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n" % target)
        assert (await read_until_closed(stream)).endswith(expected)


@pytest.mark.parametrize(
    "head",
    [UPGRADE_REQUEST.replace(b"version: 13", b"version: 8"), b"GET /websocket HTTP/1.1\r\nhost: a\r\n"],
    ids=["version 8", "no handshake"],
)
async def test_unsupported_handshake_is_426_with_the_supported_version(serve_http, head):
    async with serve_http(*ROUTES) as server, await send_raw(server, head + b"\r\n") as stream:
        response = await stream.receive_some()
    assert response.startswith(b"HTTP/1.1 426")
    assert b"sec-websocket-version: 13\r\n" in response
    assert b"upgrade: websocket\r\n" in response


@pytest.mark.parametrize(
    ("outcome", "code"), [(None, 1000), (CloseStatus(1008), 1008), ("stop", 1001), ("raise", 1011)]
)
async def test_close_code_states_why_the_handler_ended(serve_http, outcome, code):
    async def handle_websocket(messages):
        await messages.receive()
        if outcome == "raise":
            raise RuntimeError
        return outcome

    async with serve_http(make_websocket_route(handle_websocket), on_error=lambda error: None) as server:
        stream = await send_raw(server, UPGRADE_REQUEST + b"\r\n")
        await stream.receive_some()
        await trio.testing.wait_all_tasks_blocked()
        await (server.stop() if outcome == "stop" else stream.send_all(encode_client_frame(1, b"x")))
        frame = await read_until_closed(stream)
    assert (frame[0], int.from_bytes(frame[2:4])) == (0x88, code)


@pytest.mark.parametrize(
    "ending",
    [
        b"",
        encode_client_frame(8, (1000).to_bytes(2)),
        encode_client_frame(9, b"") + encode_client_frame(1, b"x"),
    ],
    ids=["no close frame", "close frame", "ping"],
)
async def test_messages_before_a_disconnect_reach_a_handler_whose_sends_fail(serve_http, ending):
    received, finished = [], trio.Event()

    async def handle_websocket(messages):
        try:
            while True:
                received.append(await messages.receive())
                with suppress(TransportError):
                    await messages.send("ack")
        finally:
            finished.set()

    async with serve_http(make_websocket_route(handle_websocket)) as server:
        async with await send_raw(server, UPGRADE_REQUEST + b"\r\n") as stream:
            await stream.receive_some()
            await stream.send_all(encode_client_frame(1, b"x") * 50 + ending)
        await finished.wait()
    assert len(received) == 50 + ending.endswith(b"x")
