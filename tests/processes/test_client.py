"""`feedmesh.connect` against real nodes, under asyncio and under trio."""

import asyncio
import gc
import inspect
from contextlib import suppress
from functools import partial, wraps

import anyio
import psutil
import pytest
import trustme

import feedmesh
from tests.processes.harness import SHORT_FEED_TIMEOUTS, TIMEOUT_S, TOKEN, NodeProcess
from tests.processes.relay import Relay

pytestmark = pytest.mark.filterwarnings("error")

WORKFLOWS = {"release": {"steps": [{"waitFor": "go"}, {"agent": "echo", "message": "{{version}} {{who}}"}]}}

connect = partial(feedmesh.connect, token=TOKEN)


def run_under(*event_loops):
    """Run an async test under each of `event_loops`. It fails if it leaks a task or a resource."""

    def decorate(test):
        async def run_checked(event_loop, arguments):
            loop_errors = []
            if event_loop == "asyncio":
                asyncio.get_running_loop().set_exception_handler(lambda _, error: loop_errors.append(error))
            task_count = len(anyio.get_running_tasks())
            with anyio.fail_after(TIMEOUT_S):
                await test(**arguments)
            gc.collect(1)
            assert (len(anyio.get_running_tasks()), loop_errors) == (task_count, [])

        @wraps(test, assigned=("__name__", "__qualname__", "__module__"))
        def run_test(event_loop, **arguments):
            anyio.run(run_checked, event_loop, arguments, backend=event_loop)

        parameters = [*inspect.signature(test).parameters, "event_loop"]
        run_test.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in parameters]
        )
        return pytest.mark.parametrize("event_loop", event_loops)(run_test)

    return decorate


run_under_both = run_under("asyncio", "trio")


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    directory, ca = tmp_path_factory.mktemp("client"), trustme.CA()
    ca.cert_pem.write_to_path(directory / "ca.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "node.pem")
    with (
        NodeProcess(
            directory,
            "plain",
            mesh={"feed": SHORT_FEED_TIMEOUTS},
            agents={"echo": {"builtin": "echo"}},
            workflows=WORKFLOWS,
        ) as plain,
        NodeProcess(
            directory, "secure", node={"tls": {"cert": "../node.pem", "key": "../node.pem"}}
        ) as secure,
    ):
        yield plain, secure


@pytest.fixture
def node(nodes):
    return nodes[0]


@pytest.fixture(params=["websocket", "no websocket"])
def relay(request, node):
    with Relay(node) as relay:
        if request.param == "no websocket":
            rejection = b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n"
            relay.intercept = lambda request: rejection if b"/events/ws" in request else None
        yield relay


async def read_ids(events, count):
    return [(await anext(events)).id for _ in range(count)]


def count_connections(port):
    return sum(bool(it.raddr) and it.raddr.port == port for it in psutil.Process().net_connections())


@run_under_both
async def test_published_events_are_followed_in_order_across_a_disconnect(node, relay):
    async with connect(relay.url, log=lambda line: None) as client, client.follow(kind="status") as events:
        with feedmesh.new_root():
            receipts = [await client.enqueue("status", "status", f"é {number}") for number in range(900)]
            first = await anext(events)
            expected = [await receipt.wait() for receipt in receipts]
            expected.append(await client.publish("status", "status", "last"))
        relay.reset_connections()
        expected += node.publish(3)
        received = [first, *[await anext(events) for _ in expected[1:]]]
    assert [event.id for event in received] == expected
    assert {event.root_id for event in received[:901]} == {first.root_id}


@run_under_both
async def test_task_and_run_share_the_callers_root(node):
    async with connect(node.url) as client:
        with feedmesh.new_root():
            result = await client.send_task("echo", "hello")
            started = await client.start_run("release", {"version": "1.4"})
        await client.send_signal("go", {"who": "kim"}, run_id=started.run_id)
        run = await client.wait_for_run(started.run_id)
    assert (result.output, run.status, run.root_id) == ("hello", "completed", result.root_id)
    assert run.steps[-1].values == {"previous": "1.4 kim"}


@run_under_both
async def test_tls_needs_the_ca(nodes):
    _, secure = nodes
    with pytest.raises(feedmesh.NodeError, match="TLS certificate refused"):
        await connect(secure.url).__aenter__()
    ca = str(secure.directory.parent / "ca.pem")
    async with connect(secure.url, ca=ca) as client, client.follow(kind="status") as events:
        ids = await client.publish_many([feedmesh.Draft("status", "status", "x" * 200)] * 2500)
        assert await read_ids(events, 2500) == ids


@run_under_both
async def test_error_at_exit_is_not_wrapped_in_a_group(relay):
    async def publish_after_cut():
        async with connect(relay.url) as client:
            relay.cut()
            await client.enqueue("status", "status", "lost")

    with pytest.raises(feedmesh.NodeError, match="cannot reach"):
        await publish_after_cut()


@run_under_both
async def test_cancellation_closes_connections_to_an_unresponsive_node(relay):
    with anyio.CancelScope() as scope:
        async with connect(relay.url) as client, client.follow(kind="status"):
            await client.publish("status", "status", "acknowledged")
            relay.freeze()
            scope.deadline = anyio.current_time() + 0.02
            await client.publish("status", "status", "unacknowledged")
    await anyio.lowlevel.checkpoint()
    assert scope.cancelled_caught
    assert count_connections(int(relay.url.rpartition(":")[2])) == 0


@run_under("asyncio")
async def test_asyncio_timeout_on_each_read_loses_no_event(node, relay):
    async def publish_events():
        return [await client.publish("status", "status", "") for _ in range(40)]

    async with (
        connect(relay.url) as client,
        client.follow(kind="status") as events,
        asyncio.TaskGroup() as group,
    ):
        publishing, received = group.create_task(publish_events()), []
        while len(received) < 40:
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    received.append((await anext(events)).id)
    assert received == publishing.result()


@run_under("asyncio")
async def test_asyncio_timeout_in_a_consumers_loop_body_repeats_the_event(node):
    async with connect(node.url) as client:
        event_id = await client.publish("interrupted", "status", "x")
        async with client.follow(kind="interrupted", consumer="interrupted") as events:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as timeout:
                    async for _ in events:
                        timeout.reschedule(0)
                        await asyncio.sleep(TIMEOUT_S)
        async with client.follow(kind="interrupted", consumer="interrupted") as events:
            assert (await anext(events)).id == event_id


@run_under("asyncio")
async def test_task_can_be_cancelled_at_every_step(node):
    async def use_client():
        async with connect(node.url) as client, client.follow(kind="status") as events:
            await client.publish("status", "status", "")
            await anext(events)

    connection_count = count_connections(node.port)
    for step_count in (int(1.25**exponent) + exponent for exponent in range(100)):
        task = asyncio.create_task(use_client())
        for _ in range(step_count):
            await asyncio.sleep(0)
        if not task.cancel():
            break
        with pytest.raises(asyncio.CancelledError):
            await task
    await task
    await asyncio.sleep(0)
    assert count_connections(node.port) == connection_count


@run_under("asyncio")
async def test_block_can_exit_in_another_task(node):
    async def yield_events():
        async with connect(node.url) as client:
            async for event in client.follow(cursor="start"):
                yield event

    node.publish()
    events = yield_events()
    await asyncio.ensure_future(anext(events))
    await events.aclose()


def test_asyncio_run_can_end_with_an_open_client(node, caplog):
    async def follow_forever(is_open):
        async with connect(node.url) as client, client.follow(kind="status") as events:
            await client.publish("status", "status", "")
            is_open.set()
            async for _ in events:
                pass

    async def main():
        task = asyncio.create_task(follow_forever(is_open := asyncio.Event()))
        await is_open.wait()
        return task

    connection_count = count_connections(node.port)
    assert asyncio.run(main()).cancelled()
    assert (caplog.messages, count_connections(node.port)) == ([], connection_count)
