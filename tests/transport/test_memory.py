"""Fault injection in the simulated network, tested in simulated time."""

import random
from contextlib import asynccontextmanager

import pytest
import trio

from feedmesh.transport import Response, Route, TransportError
from feedmesh.transport.background import open_background_nursery
from feedmesh.transport.memory import Network, Observer, Proxy

pytestmark = pytest.mark.timeout(10)

BODY = bytes(range(250)) * 4


class RecordingObserver(Observer):
    """Records each observer callback as a tuple of the time, the method name and the extra arguments."""

    def __init__(self):
        self.calls = []

    def __getattribute__(self, name):
        if name in vars(Observer) and not name.startswith("_"):
            return lambda call, *args: self.calls.append((round(trio.current_time(), 3), name, *args))
        return super().__getattribute__(name)

    def get_method_names(self):
        return [name for _, name, *_ in self.calls]


async def describe_client(request):
    return Response(200, body=f"{request.remote_address} {request.headers.get('authorization')}".encode())


async def send_body(request):
    return Response(200, body=BODY)


async def stream_ticks(request):
    async def write_body(send):
        for second in range(500):
            await send(b"%d," % second)
            await trio.sleep(1)

    return Response(200, body=write_body)


async def raise_error(request):
    raise ZeroDivisionError


ROUTES = [
    Route("GET", "/client", describe_client),
    Route("GET", "/body", send_body),
    Route("GET", "/ticks", stream_ticks),
    Route("GET", "/error", raise_error),
]


class HostPair:
    """Hosts `a` and `b`, both serving. Calls go from `a` to `b`."""

    def __init__(self, seed=1, latency=(0.01, 0.01)):
        self.observer = RecordingObserver()
        self.network = Network(random.Random(seed), latency=latency, observer=self.observer)
        self.a, self.b = self.network.attach("a"), self.network.attach("b")
        self.link = self.network.get_link("a", "b")

    def open_request(self, path):
        return self.a.client.request("GET", self.b.url + path, {"authorization": "original"})

    async def get(self, path):
        async with self.open_request(path) as response:
            return response.status, b"".join(await read_chunks(response))


async def read_chunks(response, chunks=None):
    chunks = [] if chunks is None else chunks
    while chunk := await response.receive():
        chunks.append(chunk)
    return chunks


@asynccontextmanager
async def open_pair(**options):
    pair = HostPair(**options)
    async with open_background_nursery() as pair.nursery:
        await pair.nursery.start(pair.network.run)
        for host in (pair.a, pair.b):
            await pair.nursery.start(host.server.serve, ROUTES)
        yield pair


@pytest.fixture
async def pair():
    async with open_pair() as pair:
        yield pair


async def test_remote_address_is_documentation_address_or_loopback_for_same_host(pair, autojump_clock):
    assert await pair.get("/client") == (200, b"192.0.2.1 original")
    async with pair.a.client.request("GET", "http://127.0.0.1:18800/client", {}) as response:
        assert await response.receive() == b"127.0.0.1 None"


async def test_observer_is_notified_of_each_stage_of_a_call(pair, autojump_clock):
    await pair.get("/body")
    assert pair.observer.calls == [
        (0, "on_request_sent"),
        (0.01, "on_request_received"),
        (0.01, "on_headers_sent"),
        (0.01, "on_data_sent", BODY),
        (0.01, "on_closed", "server", None),
        (0.02, "on_headers_received"),
        (0.02, "on_data_received", BODY),
        (0.02, "on_closed", "client", None),
    ]
    assert not pair.link.connections


async def test_drop_delays_stream_data_until_heal_without_loss(pair, autojump_clock):
    async with pair.open_request("/ticks") as response:
        assert await response.receive() == b"0,"
        pair.link.drop()
        received = []
        pair.nursery.start_soon(read_chunks, response, received)
        await trio.sleep(3.5)
        assert received == []
        pair.link.heal()
        await trio.sleep(0.1)
        assert received == [b"1,2,3,"]
        await trio.sleep(500)


async def test_drop_does_not_affect_reverse_link(pair, autojump_clock):
    pair.network.get_link("b", "a").drop()
    assert (await pair.get("/client"))[0] == 200


async def test_connect_cancelled_during_drop_never_reaches_server(pair, autojump_clock):
    pair.link.drop()
    with trio.move_on_after(10):
        await pair.get("/client")
    pair.network.heal()
    await trio.sleep(10)
    assert "on_request_received" not in pair.observer.get_method_names()
    assert not pair.link.connections


async def test_drop_delays_reset_from_crashed_host_until_heal(pair, autojump_clock):
    async with pair.open_request("/ticks") as response:
        pair.link.drop()
        pair.b.detach()
        pair.nursery.start_soon(heal_after, pair, 100)
        with pytest.raises(TransportError, match="connection reset"):
            await read_chunks(response)
    assert trio.current_time() > 100


async def heal_after(pair, seconds):
    await trio.sleep(seconds)
    pair.link.heal()


async def test_reset_fails_open_connections_and_refuses_new_ones(pair, autojump_clock):
    async with pair.open_request("/ticks") as response:
        pair.link.reset()
        with pytest.raises(TransportError, match="connection reset"):
            await read_chunks(response)
    with pytest.raises(TransportError, match="connection refused"):
        await pair.get("/client")
    pair.link.heal()
    assert (await pair.get("/client"))[0] == 200


async def test_detached_host_cannot_send_or_receive_requests_until_reattached(pair, autojump_clock):
    pair.b.detach()
    with pytest.raises(TransportError, match="connection refused"):
        await pair.get("/client")
    call_count = len(pair.observer.calls)
    with pytest.raises(TransportError):
        async with pair.b.client.request("GET", pair.a.url + "/client", {}):
            pass
    assert len(pair.observer.calls) == call_count
    await pair.nursery.start(pair.network.attach("b").server.serve, ROUTES)
    assert (await pair.get("/client"))[0] == 200


async def test_bytes_stay_in_order_under_any_latency(pair, autojump_clock):
    pair.link.degrade(latency=(0, 30))
    async with pair.open_request("/ticks") as response:
        body = b"".join(await read_chunks(response))
    assert body == b"".join(b"%d," % second for second in range(500))


async def test_bandwidth_limit_delivers_body_in_timed_chunks(pair, autojump_clock):
    pair.link.degrade(bandwidth=100)
    async with pair.open_request("/body") as response:
        received = await read_chunks(response)
    assert (b"".join(received), len(received)) == (BODY, 40)
    assert trio.current_time() == pytest.approx(10.02)


async def test_heal_reschedules_in_flight_data_at_default_latency(pair, autojump_clock):
    pair.link.degrade(bandwidth=1, latency=(600, 600))
    pair.nursery.start_soon(heal_after, pair, 1205)
    assert await pair.get("/body") == (200, BODY)
    assert trio.current_time() < 1206


async def test_chunks_do_not_exceed_slice_bytes(pair, autojump_clock):
    pair.link.degrade(slice_bytes=7)
    async with pair.open_request("/body") as response:
        received = await read_chunks(response)
    assert (b"".join(received), max(map(len, received))) == (BODY, 7)


async def test_sum_of_added_latencies_replaces_default_until_heal(pair, autojump_clock):
    default_arrival_time = pair.link.get_arrival_time()
    pair.link.degrade(latency=(1, 1))
    assert pair.link.get_arrival_time() == 1
    pair.link.degrade(latency=(2, 2))
    pair.link.degrade(slice_bytes=7)
    assert pair.link.get_arrival_time() == 3
    pair.link.heal()
    assert pair.link.get_arrival_time() == default_arrival_time


@pytest.mark.parametrize("limits", [(5, 9), (9, 5)])
async def test_stricter_of_two_limits_applies(pair, limits):
    link = pair.link
    for limit in limits:
        link.degrade(bandwidth=limit, slice_bytes=limit, break_after_bytes=limit)
    assert (link.bandwidth, link.slice_bytes, link.break_after_bytes) == (5, 5, 5)


async def test_each_connection_resets_after_exactly_break_after_bytes(pair, autojump_clock):
    pair.link.degrade(break_after_bytes=11)
    for path, expected in (("/body", BODY[:11]), ("/ticks", b"0,1,2,3,4,5")):
        received = []
        async with pair.open_request(path) as response:
            with pytest.raises(TransportError, match="connection reset"):
                await read_chunks(response, received)
        assert b"".join(received) == expected


async def test_proxy_responds_only_to_matching_path_up_to_times_limit(pair, autojump_clock):
    pair.link.add_proxy(Proxy(status=502, path="/client", times=2))
    assert [(await pair.get(path))[0] for path in ("/client", "/body", "/client", "/client")] == [
        502,
        200,
        502,
        200,
    ]
    assert pair.observer.get_method_names().count("on_request_received") == 2


async def test_new_proxy_resets_open_streams_and_rewrites_authorization(pair, autojump_clock):
    async with pair.open_request("/ticks") as response:
        pair.link.add_proxy(Proxy(authorization="rewritten"))
        with pytest.raises(TransportError):
            await read_chunks(response)
    assert (await pair.get("/client"))[1].endswith(b"rewritten")


async def test_buffering_proxy_flushes_when_full_or_healed(pair, autojump_clock):
    pair.link.add_proxy(Proxy(buffer_bytes=10))
    async with pair.open_request("/ticks") as response:
        assert await response.receive() == b"0,1,2,3,4,"
        pair.nursery.start_soon(heal_after, pair, 1.5)
        assert [await response.receive(), await response.receive()] == [b"5,", b"6,"]


async def test_buffering_proxy_flushes_at_end_of_response(pair, autojump_clock):
    pair.link.add_proxy(Proxy(buffer_bytes=1_000_000))
    assert await pair.get("/body") == (200, BODY)


async def test_proxy_closes_stream_after_close_after_s(pair, autojump_clock):
    pair.link.add_proxy(Proxy(close_after_s=30))
    async with pair.open_request("/ticks") as response:
        with pytest.raises(TransportError, match="connection closed"):
            await read_chunks(response)
    assert trio.current_time() == pytest.approx(30.02)


async def test_handler_exception_propagates_from_serve(autojump_clock):
    with pytest.RaisesGroup(ZeroDivisionError):
        async with open_pair() as pair:
            await pair.get("/error")


async def test_latencies_depend_only_on_seed(autojump_clock):
    async def measure_round_trips(seed):
        async with open_pair(seed=seed, latency=(0.005, 0.5)) as pair:
            start_time = trio.current_time()
            for _ in range(5):
                await pair.get("/client")
            return round(trio.current_time() - start_time, 3)

    assert await measure_round_trips(1) == await measure_round_trips(1) != await measure_round_trips(2)


async def test_reset_after_a_blocked_writer_is_woken_cancels_it_and_the_server_survives(autojump_clock):
    async def stream_forever(request):
        async def write_body(send):
            while True:
                await send(bytes(300_000))

        return Response(200, body=write_body)

    async with open_pair() as pair:
        host = pair.network.attach("c")
        await pair.nursery.start(host.server.serve, [*ROUTES, Route("GET", "/forever", stream_forever)])
        async with pair.a.client.request("GET", host.url + "/forever", {}) as response:
            await trio.sleep(1)
            await response.receive()  # wakes the writer, which has not run yet when the link is reset
            pair.network.get_link("a", "c").reset()
            pair.network.heal()
        await trio.sleep(1)
        async with pair.a.client.request("GET", host.url + "/body", {}) as response:
            assert response.status == 200
