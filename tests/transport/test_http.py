"""Behaviour specific to real sockets: TLS, invalid addresses, misbehaving clients and library workarounds."""

import errno
import resource
from functools import partial

import pytest
import trio
import trustme

from feedmesh.transport import (
    MAX_BODY_BYTES,
    WEBSOCKET,
    Response,
    Route,
    SocketShortageError,
    TransportError,
    Upgrade,
    UpgradeRejectedError,
)
from feedmesh.transport.background import open_background_nursery
from feedmesh.transport.http.client import HttpClient
from feedmesh.transport.http.server import HttpServer
from feedmesh.transport.http.sync_client import send_request

pytestmark = pytest.mark.timeout(30)

UPGRADE_REQUEST = (
    b"GET /websocket HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
    b"sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)


async def echo_body(request):
    return Response(200, body=await request.read_body())


async def stream_hello_then_idle(request):
    async def write_body(send):
        await send(b"hello")
        await trio.sleep_forever()

    return Response(200, body=write_body)


async def echo_messages(request):
    async def handle_websocket(messages):
        while True:
            await messages.send(await messages.receive())

    return Upgrade(handle_websocket)


ROUTES = (
    Route("POST", "/echo", echo_body),
    Route("GET", "/stream", stream_hello_then_idle),
    Route(WEBSOCKET, "/websocket", echo_messages),
)


async def send_raw(server, data):
    stream = await trio.open_tcp_stream("127.0.0.1", int(server.url.rpartition(":")[2]))
    await stream.send_all(data)
    return stream


async def read_until_closed(stream):
    async with stream:
        return b"".join([data async for data in stream])


async def send_sync_request(url, ca=None, headers=None):
    call = partial(send_request, "POST", url + "/echo", headers or {}, b"hi", ca=ca, timeout_s=5)
    return await trio.to_thread.run_sync(call)


async def echo_via_async_client(url, ca=None, headers=None):
    async with (
        HttpClient(ca=ca) as client,
        client.request("POST", url + "/echo", headers or {}, b"hi") as response,
    ):
        return await response.receive()


async def echo_via_websocket(url, ca=None, headers=None):
    async with HttpClient(ca=ca) as client, client.open_socket(url + "/websocket", headers or {}) as messages:
        await messages.send("hi")
        return (await messages.receive()).encode()


async def echo_via_sync_client(url, ca=None, headers=None):
    return (await send_sync_request(url, ca, headers))[1]


each_client = pytest.mark.parametrize(
    "send_echo_request", [echo_via_async_client, echo_via_websocket, echo_via_sync_client]
)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    for name, pem in (
        ("ca", authority.cert_pem),
        ("cert", issued.cert_chain_pems[0]),
        ("key", issued.private_key_pem),
    ):
        pem.write_to_path(directory / name)
    return str(directory / "ca"), (str(directory / "cert"), str(directory / "key"))


@each_client
async def test_tls_with_private_ca_succeeds_only_when_ca_is_trusted(
    serve_http, certificates, send_echo_request
):
    ca, tls = certificates
    async with serve_http(*ROUTES, tls=tls) as server:
        with pytest.raises(TransportError, match="TLS certificate refused"):
            await send_echo_request(server.url)
        with pytest.raises(TransportError):
            await send_echo_request(server.url.replace("https", "http"))
        assert await send_echo_request(server.url, ca) == b"hi"


@each_client
async def test_a_proxy_in_the_environment_is_not_used(serve_http, monkeypatch, send_echo_request):
    async with serve_http() as proxy, serve_http(*ROUTES) as server:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        assert await send_echo_request(server.url) == b"hi"


@each_client
async def test_invalid_header_error_does_not_include_token(serve_http, send_echo_request):
    async with serve_http(*ROUTES) as server:
        with pytest.raises(TransportError, match="line break") as exc_info:
            await send_echo_request(server.url, headers={"authorization": "Bearer sec\nret"})
    assert "sec" not in str(exc_info.value)


@each_client
@pytest.mark.parametrize(
    ("reply", "reason"), [(b"", "connection closed"), (b"SSH-2.0-x\r\n\r\n", "not HTTP")]
)
async def test_non_http_server_raises_descriptive_error(send_echo_request, reply, reason):
    async def handle_connection(stream):
        await stream.send_all(reply)
        await stream.send_eof()
        await read_until_closed(stream)

    async with open_background_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, handle_connection, 0, host="127.0.0.1"))
        with pytest.raises(TransportError, match=reason):
            await send_echo_request(f"http://127.0.0.1:{listener.socket.getsockname()[1]}")


async def test_port_in_use_raises_single_line_error(serve_http):
    async with serve_http() as server:
        bind = server.url.removeprefix("http://")
        with pytest.raises(TransportError, match=f"^cannot listen on {bind}: address already in use$"):
            await HttpServer(bind).serve([])


@pytest.mark.parametrize("bind", ["18800", "127.0.0.1", "127.0.0.1:99999", "http://127.0.0.1:1", ":1"])
async def test_invalid_bind_address_error_shows_expected_format(bind):
    with pytest.raises(TransportError, match="expected HOST:PORT"):
        await HttpServer(bind).serve([])


async def test_certificate_load_error_names_the_file(tmp_path):
    (tmp_path / "invalid").write_text("invalid")
    with pytest.raises(TransportError, match=r"missing.*no such file"):
        await HttpServer("127.0.0.1:0", tls=(str(tmp_path / "missing"),) * 2).serve([])
    with pytest.raises(TransportError, match="invalid"):
        HttpClient(ca=str(tmp_path / "invalid"))


async def test_handler_exception_is_reported_and_server_keeps_serving(serve_http):
    async def raise_error(request):
        raise ZeroDivisionError("private")

    errors = []
    async with serve_http(Route("GET", "/", raise_error), *ROUTES, on_error=errors.append) as server:
        status, _, body = await server.fetch("GET", "/")
        assert (status, b"private" in body) == (500, False)
        assert await echo_via_async_client(server.url) == b"hi"
    assert [type(error) for error in errors] == [ZeroDivisionError]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (b"", b""),
        (b"POST /echo HTTP/1.1\r\nhost: a\r\ncontent-le", b""),
        (b"POST /echo HTTP/1.1\r\nhost: a\r\ncontent-length: 10\r\n\r\nhalf", b"HTTP/1.1 408"),
        (b"POST /echo HTTP/1.1\r\nhost: a\r\ncontent-length: 0\r\n\r\n", b"HTTP/1.1 200"),
        (UPGRADE_REQUEST.replace(b"-key", b"-other") + b"\r\n", b"HTTP/1.1 400"),
        (b"WEBSOCKET /websocket HTTP/1.1\r\nhost: a\r\n\r\n", b"HTTP/1.1 405"),
    ],
    ids=[
        "nothing",
        "half the headers",
        "half the body",
        "idle after a response",
        "bad handshake",
        "WEBSOCKET as method",
    ],
)
async def test_a_connection_that_stops_sending_is_closed(serve_http, mock_clock, sent, expected):
    mock_clock.autojump_threshold = 0.02  # on loopback, sent data arrives immediately
    async with serve_http(*ROUTES) as server:
        assert (await read_until_closed(await send_raw(server, sent)))[:12] == expected


async def test_idle_stream_is_not_closed_by_any_timeout(serve_http, mock_clock):
    async with (
        serve_http(*ROUTES) as server,
        server.client.request("GET", server.url + "/stream", {}) as response,
        server.client.open_socket(server.url + "/websocket", {}) as messages,
    ):
        assert await response.receive() == b"hello"
        async with trio.open_nursery() as nursery:
            nursery.start_soon(response.receive)
            mock_clock.jump(86_400)
            await messages.send("still here")
            assert await messages.receive() == "still here"
            assert nursery.child_tasks
            nursery.cancel_scope.cancel()


async def test_oversized_content_length_is_rejected_before_body_is_sent(serve_http):
    async with serve_http(*ROUTES) as server:
        request = b"POST /echo HTTP/1.1\r\nhost: a\r\ncontent-length: 99999999999\r\n\r\n"
        async with await send_raw(server, request) as stream:
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 413")


async def test_chunked_body_is_rejected_when_it_exceeds_limit(serve_http):
    head = b"POST /echo HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\nffffffff\r\n"
    async with (
        serve_http(*ROUTES) as server,
        await send_raw(server, head + bytes(MAX_BODY_BYTES + 1)) as stream,
    ):
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 413")


async def test_oversized_message_closes_websocket_while_client_is_sending(serve_http):
    async with serve_http(*ROUTES) as server, await send_raw(server, UPGRADE_REQUEST + b"\r\n") as stream:
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 101")
        with pytest.raises(trio.BrokenResourceError):
            await stream.send_all(b"\x81\xff" + (2**40).to_bytes(8) + bytes(8 * MAX_BODY_BYTES))


async def test_http2_upgrade_and_compression_offers_are_ignored(serve_http):
    h2c = b"POST /echo HTTP/1.1\r\nhost: a\r\nconnection: upgrade, close\r\nupgrade: h2c\r\n\r\n"
    deflate = UPGRADE_REQUEST + b"sec-websocket-extensions: permessage-deflate\r\n\r\n"
    async with serve_http(*ROUTES) as server:
        assert (await read_until_closed(await send_raw(server, h2c))).startswith(b"HTTP/1.1 200")
        async with await send_raw(server, deflate) as stream:
            head = await stream.receive_some()
    assert (head[:12], b"deflate" in head) == (b"HTTP/1.1 101", False)


async def test_pipelined_requests_get_responses_in_order(serve_http):
    request = b"POST /echo HTTP/1.1\r\nhost: a\r\ncontent-length: 3\r\n%b\r\n%b"
    pipelined_requests = request % (b"", b"one") + request % (b"connection: close\r\n", b"two")
    async with serve_http(*ROUTES) as server:
        responses = await read_until_closed(await send_raw(server, pipelined_requests))
    assert (b"oneHTTP/1.1 200" in responses, responses[-3:]) == (True, b"two")


async def test_rejected_upgrade_raises_without_waiting_for_response_body():
    async def handle_connection(stream):
        await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        await trio.sleep_forever()

    async with open_background_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, handle_connection, 0, host="127.0.0.1"))
        with pytest.raises(UpgradeRejectedError):
            await echo_via_websocket(f"http://127.0.0.1:{listener.socket.getsockname()[1]}")


async def test_thousand_concurrent_streams_leak_no_tasks(serve_http):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    async with serve_http(*ROUTES) as server:
        await trio.lowlevel.checkpoint()
        baseline_task_count = trio.lowlevel.current_statistics().tasks_living
        streams = [await send_raw(server, b"GET /stream HTTP/1.1\r\nhost: a\r\n\r\n") for _ in range(1000)]
        for stream in streams:
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 200")
        for stream in streams:
            await stream.aclose()
        while trio.lowlevel.current_statistics().tasks_living > baseline_task_count:  # noqa: ASYNC110
            await trio.sleep(0.01)


@pytest.mark.parametrize("error_number", [errno.EMFILE, errno.ENOBUFS, errno.ECONNREFUSED])
async def test_only_a_shortage_while_connecting_is_reported_as_safe_to_retry(monkeypatch, error_number):
    async def fail_to_connect(*_, **__):
        raise OSError("all attempts failed") from ExceptionGroup("", [OSError(error_number, "")])

    monkeypatch.setattr(trio, "open_tcp_stream", fail_to_connect)
    with pytest.raises(TransportError) as raised:
        async with HttpClient() as client, client.request("GET", "http://127.0.0.1:0", {}):
            pass
    assert isinstance(raised.value, SocketShortageError) == (error_number != errno.ECONNREFUSED)
