"""Byte budgets, and the HTTP server's limits on memory and connections."""

import errno
from contextlib import AsyncExitStack
from itertools import batched
from urllib.parse import urlsplit

import pytest
import trio
import trio.testing

from feedmesh.transport import WEBSOCKET, Response, Route, TransportError, Upgrade, wait_queue
from feedmesh.transport.budget import BudgetExceededError, ByteBudget, MemoryPool, Reservation
from feedmesh.transport.http import admission

MIB = 1024 * 1024


async def count_body(request):
    return Response(200, body=b"%d" % len(await request.read_body()))


async def send_large_body(request):
    return Response(200, body=bytes(MIB))


async def count_messages(request):
    async def handle_websocket(messages):
        while True:
            await messages.send(str(len(await messages.receive())))

    return Upgrade(handle_websocket)


ROUTES = [
    Route("POST", "/", count_body),
    Route("GET", "/large", send_large_body),
    Route("POST", "/large", send_large_body),
    Route(WEBSOCKET, "/ws", count_messages),
]


@pytest.fixture
def budget(monkeypatch):
    monkeypatch.setattr("feedmesh.transport.budget.CAPACITY_TIMEOUT_S", 0.05)
    return ByteBudget("requests", 12 * MIB)


async def connect(server, data=b""):
    stream = await trio.open_tcp_stream("127.0.0.1", urlsplit(server.url).port)
    await stream.send_all(data)
    return stream


async def wait_until_unused(budget):
    with trio.fail_after(30):
        while budget.used_bytes:  # noqa: ASYNC110
            await trio.sleep(0.01)


def test_party_gets_half_of_what_others_leave():
    budget = ByteBudget("tests", 100)
    with budget.reserve_bytes("a", 50):
        with pytest.raises(BudgetExceededError, match="a has used its share") as own_share:
            budget.reserve_bytes("a", 1)
        with pytest.raises(BudgetExceededError, match="is exhausted") as total:
            budget.reserve_bytes("b", 35)  # A single reservation must leave a sixth of the budget.
        with budget.reserve_bytes("b", 20), pytest.raises(BudgetExceededError):
            budget.reserve_bytes("b", 6)
        budget.reserve_bytes("b", 34).release()
    assert (own_share.value.status, total.value.status, budget.used_bytes) == (429, 503, 0)


async def test_release_in_one_budget_resumes_a_reservation_in_another_of_its_pool():
    pool = MemoryPool(100)
    first, second = ByteBudget("first", 100, pool), ByteBudget("second", 100, pool, guaranteed_bytes=10)
    hoarded = first.reserve_bytes("a")
    hoarded.set_size(95)
    assert (first.free_bytes, second.free_bytes) == (-5, 10)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(second.reserve_bytes("a").request_size, 30)
        await trio.testing.wait_all_tasks_blocked()
        assert second.used_bytes == 0
        hoarded.release()
    assert (second.used_bytes, pool.free_bytes) == (30, 70)


async def test_paced_queue_resumes_tasks_in_order_and_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(wait_queue, "MAX_RESUMED_TASKS", 2)
    queue, resumed_keys, scopes = wait_queue.PacedWaitQueue(), [], [trio.CancelScope() for _ in range(7)]

    async def wait_for_key(key):
        with scopes[key]:
            await queue.wait(key)
            resumed_keys.append(key)

    async with trio.open_nursery() as nursery:
        for key in range(7):
            nursery.start_soon(wait_for_key, key)
        await trio.testing.wait_all_tasks_blocked()
        for key in range(7):
            queue.wake(key)
        scopes[2].cancel()
        await queue.wait_for_turn("last")
        assert set(resumed_keys) == {0, 1, 3, 4, 5, 6}
    assert [set(pair) for pair in batched(resumed_keys, 2, strict=True)] == [{0, 1}, {3, 4}, {5, 6}]


async def test_waiting_reservation_proceeds_after_release():
    budget = ByteBudget("tests", 90)
    first = budget.reserve_bytes("a", 45)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(budget.reserve_bytes("a").request_size, budget.max_reservation_bytes)
        await trio.testing.wait_all_tasks_blocked()
        assert budget.used_bytes == 45
        first.release()
    assert budget.used_bytes == budget.max_reservation_bytes


@pytest.mark.parametrize(("party", "status"), [("127.0.0.1", 429), ("another caller", 503)])
async def test_exhausted_budget_rejects_only_large_requests(serve_http, budget, party, status):
    async with serve_http(*ROUTES, budget=budget) as server:
        with Reservation(budget, party) as reservation:
            reservation.set_size(budget.limit_bytes)
            for request in [
                ("POST", "/", {}, bytes(MIB)),
                ("POST", "/", {}, b"[" + b"{}," * 1000 + b"{}]"),  # small, but large once decoded
                ("POST", "/?skip=" + "a," * 1000),
                ("GET", "/large"),
            ]:
                response_status, headers, _ = await server.fetch(*request)
                assert (response_status, headers["retry-after"]) == (status, "1")
            assert (await server.fetch("POST", "/", body=b"small"))[::2] == (200, b"5")
            assert (await server.fetch("POST", "/large"))[0] == 200  # it has taken effect
        assert (await server.fetch("POST", "/", body=bytes(MIB)))[0] == 200
        await wait_until_unused(budget)


async def test_chunked_body_is_counted(serve_http, budget):
    budget.reserve_bytes("127.0.0.1", 5 * MIB)
    head = b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
    body = b"%x\r\n%b\r\n0\r\n\r\n" % (MIB, bytes(MIB))
    async with serve_http(*ROUTES, budget=budget) as server, await connect(server, head + body) as stream:
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 429")


async def test_burst_of_large_requests_is_delayed_instead_of_rejected(serve_http):
    budget, statuses = ByteBudget("requests", 3 * MIB), []

    async def send_request():
        statuses.append((await server.fetch("POST", "/", body=bytes(MIB // 4)))[0])

    async with serve_http(*ROUTES, budget=budget) as server, trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(send_request)
    assert statuses == [200] * 10


async def test_websocket_messages_are_counted_and_released(serve_http, budget):
    async with serve_http(*ROUTES, budget=budget) as server:
        with pytest.raises(TransportError):  # noqa: PT012
            async with server.client.open_socket(server.url + "/ws", {}) as messages:
                for _ in range(10):
                    await messages.send("x" * MIB)
                    assert await messages.receive() == str(MIB)
                await wait_until_unused(budget)
                reservation = budget.reserve_bytes("127.0.0.1", 6 * MIB)
                await messages.send("x" * MIB)
                await messages.receive()
        reservation.release()
        await wait_until_unused(budget)


async def test_websocket_size_limit_counts_bytes(serve_http):
    async with serve_http(*ROUTES) as server:
        with pytest.raises(TransportError):  # noqa: PT012
            async with server.client.open_socket(server.url + "/ws", {}) as messages:
                await messages.send("\N{GRINNING FACE}" * (2 * MIB + 1))
                await messages.receive()


def make_connection_budget(connection_count):
    return ByteBudget("connections", connection_count * admission.CONNECTION_BYTES)


async def test_new_connection_replaces_longest_idle_one(serve_http):
    async with (
        serve_http(*ROUTES, connection_budget=make_connection_budget(10)) as server,
        AsyncExitStack() as stack,
    ):
        streams = [await stack.enter_async_context(await connect(server)) for _ in range(20)]
        assert (await server.fetch("POST", "/"))[0] == 200
        with trio.fail_after(5):
            assert [await stream.receive_some() for stream in streams[:11]] == [b""] * 11


def test_one_caller_cannot_take_every_active_connection():
    class Connection:
        def __init__(self, caller):
            self.caller = caller
            table.add_connection(self)

    table = admission.ConnectionTable(make_connection_budget(100))
    connections = [Connection("a") for _ in range(68)]
    for connection in connections:
        table.mark_active(connection)
    with pytest.raises(BudgetExceededError, match="a has 68 open requests"):
        table.mark_active(Connection("a"))
    table.mark_active(Connection("b"))
    for connection in connections[:2]:
        table.mark_idle(connection)
    table.mark_active(Connection("a"))


async def test_accept_is_retried_when_descriptors_run_out(serve_http, monkeypatch):
    accept, errors = trio.SocketListener.accept, [OSError(errno.EMFILE, "Too many open files")]

    async def fail_once(listener):
        if errors:
            raise errors.pop()
        return await accept(listener)

    monkeypatch.setattr(trio.SocketListener, "accept", fail_once)
    async with serve_http(*ROUTES) as server:
        assert (await server.fetch("POST", "/"))[0] == 200
    assert not errors
