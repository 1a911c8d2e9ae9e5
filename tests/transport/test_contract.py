"""The transport contract. Every test runs against both the HTTP and the memory transport."""

import json

import pytest
import trio
import trio.testing

from feedmesh.transport import (
    MAX_BODY_BYTES,
    WEBSOCKET,
    Response,
    Route,
    TransportError,
    Upgrade,
    UpgradeRejectedError,
)

pytestmark = [pytest.mark.timeout(20), pytest.mark.filterwarnings("error")]


async def describe_request(request):
    request_fields = {
        name: getattr(request, name)
        for name in ("method", "path", "query", "headers", "params", "remote_address")
    }
    return Response(201, {"X-Response": "yes"}, json.dumps(request_fields).encode())


async def echo_body(request):
    return Response(200, body=await request.read_body())


def make_stream_route(write_body):
    async def handle_request(request):
        return Response(200, {"content-type": "text/event-stream"}, write_body)

    return Route("GET", "/stream", handle_request)


def make_websocket_route(handle_websocket):
    async def handle_request(request):
        return Upgrade(handle_websocket)

    return Route(WEBSOCKET, "/websocket", handle_request)


class UnboundedWriter:
    """Writes until it is cancelled. A test can wait until backpressure has blocked it."""

    def __init__(self):
        self.sent_bytes = 0
        self.scope = trio.CancelScope()
        self.ended = trio.Event()

    async def write(self, send, chunk=b"x" * 65536):
        try:
            with self.scope:
                while True:
                    await send(chunk)
                    self.sent_bytes += len(chunk)
        finally:
            self.ended.set()

    async def handle_websocket(self, messages):
        await self.write(messages.send, "x" * 65536)

    async def wait_until_blocked(self):
        previous_sent_bytes = 0
        while not self.sent_bytes or previous_sent_bytes != self.sent_bytes:
            previous_sent_bytes = self.sent_bytes
            await trio.sleep(0.03)


async def drain_response(response):
    while await response.receive():
        pass


async def test_handler_receives_decoded_request(serve):
    async with serve(Route("GET", "/agents/<id>/events", describe_request)) as server:
        path = "/agents/a%2Fb%20%C3%A9/events/?kind=x%2Cy&kind=z&empty=&since=11:00+02:00"
        status, headers, body = await server.fetch("GET", path, {"X-Request": "value"})
    request_fields = json.loads(body)
    assert (status, headers["x-response"]) == (201, "yes")
    assert request_fields["params"] == {"id": "a/b é"}
    assert request_fields["query"] == {"kind": "x,y,z", "empty": "", "since": "11:00 02:00"}
    assert request_fields["headers"]["x-request"] == "value"
    assert request_fields["headers"]["host"] == server.url.removeprefix("http://")
    assert (request_fields["method"], request_fields["remote_address"]) == ("GET", "127.0.0.1")


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "/nothing", 404),
        ("GET", "/echo", 405),
        ("POST", "/echo/more", 404),
        ("GET", "/websocket", 426),
    ],
)
async def test_unmatched_request_gets_json_error(serve, method, path, expected):
    async with serve(Route("POST", "/echo", echo_body), make_websocket_route(None)) as server:
        status, _, body = await server.fetch(method, path)
    assert status == expected
    assert json.loads(body)["error"]


@pytest.mark.parametrize("size", [0, 1, MAX_BODY_BYTES])
async def test_body_up_to_limit_is_received_intact(serve, size):
    body = (bytes(range(256)) * (size // 256 + 1))[:size]
    async with serve(Route("POST", "/echo", echo_body)) as server:
        status, _, response_body = await server.fetch("POST", "/echo", body=body)
    assert (status, response_body == body) == (200, True)


async def test_a_body_over_the_limit_gets_413_that_names_the_limit(serve):
    async with serve(Route("POST", "/echo", echo_body)) as server:
        status, _, body = await server.fetch("POST", "/echo", body=bytes(MAX_BODY_BYTES + 1))
        assert (status, b"8 MiB" in body) == (413, True)
        assert (await server.fetch("POST", "/echo", body=b"next"))[2] == b"next"


async def test_handler_can_reject_request_without_reading_body(serve):
    async def reject_request(request):
        return Response(401, body=b"no")

    async with serve(Route("POST", "/", reject_request)) as server:
        status, _, body = await server.fetch("POST", "/", body=bytes(MAX_BODY_BYTES))
    assert (status, body) == (401, b"no")


async def test_head_returns_get_headers_without_body(serve):
    writer = UnboundedWriter()
    async with serve(Route("GET", "/", describe_request), make_stream_route(writer.write)) as server:
        status, headers, body = await server.fetch("HEAD", "/")
        assert (status, headers["x-response"], body) == (201, "yes", b"")
        assert (await server.fetch("HEAD", "/stream"))[::2] == (200, b"")
        await writer.ended.wait()


async def test_each_stream_chunk_arrives_before_next_is_written(serve):
    to_writer, from_reader = trio.open_memory_channel(0)

    async def write_body(send):
        async for chunk in from_reader:
            await send(b"")
            await send(chunk)

    async with (
        serve(make_stream_route(write_body)) as server,
        server.client.request("GET", server.url + "/stream", {}) as response,
    ):
        for chunk in (b"one", b"two"):
            await to_writer.send(chunk)
            assert await response.receive() == chunk
        to_writer.close()
        assert [await response.receive(), await response.receive()] == [b"", b""]


async def test_idle_writer_is_cancelled_when_client_disconnects(serve):
    ended = trio.Event()

    async def write_body(send):
        try:
            await send(b"hello")
            await trio.sleep_forever()
        finally:
            ended.set()

    async with serve(make_stream_route(write_body)) as server:
        async with server.client.request("GET", server.url + "/stream", {}) as response:
            assert await response.receive() == b"hello"
        await ended.wait()


async def test_handler_completes_and_writer_starts_after_client_disconnects(serve):
    entered, resume, writer = trio.Event(), trio.Event(), UnboundedWriter()

    async def handle_slowly(request):
        entered.set()
        await resume.wait()
        return Response(200, body=writer.write)

    async with serve(Route("GET", "/", handle_slowly)) as server:
        async with trio.open_nursery() as caller:
            caller.start_soon(server.fetch, "GET", "/")
            await entered.wait()
            caller.cancel_scope.cancel()
        await trio.testing.wait_all_tasks_blocked(0.01)
        resume.set()
        await writer.ended.wait()


async def test_stalled_reader_applies_backpressure_until_it_resumes(serve):
    writer = UnboundedWriter()
    async with serve(make_stream_route(writer.write)) as server:
        async with server.client.request("GET", server.url + "/stream", {}) as response:
            await writer.wait_until_blocked()
            sent_before_blocking = writer.sent_bytes
            assert sent_before_blocking < 32 * 1024 * 1024
            received = 0
            while received < sent_before_blocking + 1024 * 1024:
                received += len(await response.receive())
        await writer.ended.wait()


async def test_cancelling_send_disconnects_stalled_reader(serve):
    writer = UnboundedWriter()
    async with (
        serve(make_stream_route(writer.write)) as server,
        server.client.request("GET", server.url + "/stream", {}) as response,
    ):
        await writer.wait_until_blocked()
        writer.scope.cancel()
        await writer.ended.wait()
        with pytest.raises(TransportError):
            await drain_response(response)


async def test_server_stops_despite_stalled_readers_and_fails_their_streams(serve):
    writer, websocket_writer = UnboundedWriter(), UnboundedWriter()
    async with (
        serve(
            make_stream_route(writer.write), make_websocket_route(websocket_writer.handle_websocket)
        ) as server,
        server.client.request("GET", server.url + "/stream", {}) as response,
        server.client.open_socket(server.url + "/websocket", {}),
    ):
        await writer.wait_until_blocked()
        await websocket_writer.wait_until_blocked()
        await server.stop()
        with pytest.raises(TransportError):
            await drain_response(response)
        with pytest.raises(TransportError, match="connection refused"):
            await server.fetch("GET", "/stream")


async def test_receive_after_cancellation_raises_instead_of_returning_eof(serve):
    async def write_body(send):
        await trio.sleep_forever()

    async with (
        serve(make_stream_route(write_body)) as server,
        server.client.request("GET", server.url + "/stream", {}) as response,
    ):
        with trio.move_on_after(0.01):
            await response.receive()
        with pytest.raises(TransportError):
            await response.receive()


@pytest.mark.parametrize("url", ["ftp://a/", "a:18800", "http://", ""])
async def test_invalid_url_raises_transport_error(serve, url):
    async with serve() as server:
        with pytest.raises(TransportError, match="not an http"):
            async with server.client.request("GET", url, {}):
                pass


async def test_messages_arrive_intact_and_in_order_in_both_directions(serve):
    async def handle_websocket(messages):
        while (message := await messages.receive()) != "bye":
            await messages.send(message.upper())

    sent = ["é😀\u2028", "", "x" * 1_000_000, "last"]
    async with (
        serve(make_websocket_route(handle_websocket)) as server,
        server.client.open_socket(server.url + "/websocket", {}) as messages,
    ):
        for message in sent:
            await messages.send(message)
            assert await messages.receive() == message.upper()
        await messages.send("bye")
        with pytest.raises(TransportError):
            await messages.receive()
        with pytest.raises(TransportError):
            await messages.send("more")


async def test_messages_sent_just_before_a_close_still_arrive(serve):
    received, ended = [], trio.Event()

    async def handle_websocket(messages):
        try:
            while True:
                received.append(await messages.receive())
        finally:
            ended.set()

    async with serve(make_websocket_route(handle_websocket)) as server:
        async with server.client.open_socket(server.url + "/websocket", {}) as messages:
            for number in range(50):
                await messages.send(str(number))
        await ended.wait()
    assert received == [str(number) for number in range(50)]


async def test_send_only_websocket_handler_detects_close(serve):
    writer = UnboundedWriter()
    async with serve(make_websocket_route(writer.handle_websocket)) as server:
        with trio.CancelScope() as client_scope:
            async with server.client.open_socket(server.url + "/websocket", {}):
                await writer.wait_until_blocked()
                client_scope.cancel()
        await writer.ended.wait()


async def test_rejected_upgrade_reports_http_status(serve):
    async def reject_request(request):
        return Response(401 if request.headers["authorization"] == "Bearer wrong" else 500, body=b"{}")

    async with serve(Route(WEBSOCKET, "/websocket", reject_request)) as server:
        for path, status in (("/websocket", 401), ("/nothing", 404)):
            with pytest.raises(UpgradeRejectedError) as exc_info:
                async with server.client.open_socket(server.url + path, {"Authorization": "Bearer wrong"}):
                    pass
            assert exc_info.value.status == status


async def test_exception_in_open_socket_block_propagates_unwrapped(serve):
    async def handle_websocket(messages):
        await messages.receive()

    async with serve(make_websocket_route(handle_websocket)) as server:
        with pytest.raises(KeyError):
            async with server.client.open_socket(server.url + "/websocket", {}):
                raise KeyError
