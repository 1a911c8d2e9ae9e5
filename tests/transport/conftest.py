"""Fixtures that start a server and a client on either transport."""

import random
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest
import trio

from feedmesh.transport import TransportClient
from feedmesh.transport.background import open_background_nursery
from feedmesh.transport.http.client import HttpClient
from feedmesh.transport.http.server import HttpServer
from feedmesh.transport.memory import Network


@dataclass
class RunningServer:
    """A running server's URL, a client for it, and the means to stop it."""

    url: str
    client: TransportClient
    scope: trio.CancelScope
    stopped: trio.Event

    async def stop(self):
        self.scope.cancel()
        await self.stopped.wait()

    async def fetch(self, method, path, headers=None, body=b""):
        async with self.client.request(method, self.url + path, headers or {}, body) as response:
            chunks = []
            while chunk := await response.receive():
                chunks.append(chunk)
            return response.status, response.headers, b"".join(chunks)


@asynccontextmanager
async def open_server(server, client, routes):
    scope, stopped = trio.CancelScope(), trio.Event()

    async def run_server(task_status):
        with scope:
            await server.serve(routes, task_status=task_status)
        stopped.set()

    async with open_background_nursery() as nursery:
        yield RunningServer(await nursery.start(run_server), client, scope, stopped)


@asynccontextmanager
async def serve_in_memory(*routes):
    network = Network(random.Random(1), latency=(0, 0))
    async with open_background_nursery() as nursery:
        await nursery.start(network.run)
        host = network.attach("a")
        async with open_server(host.server, host.client, routes) as running_server:
            yield running_server


@asynccontextmanager
async def serve_on_http(*routes, ca=None, **options):
    errors = []
    server = HttpServer("127.0.0.1:0", **{"on_error": errors.append, **options})
    async with HttpClient(ca=ca) as client, open_server(server, client, routes) as running_server:
        yield running_server
    assert not errors


@pytest.fixture(params=[serve_in_memory, serve_on_http], ids=["memory", "http"])
def serve(request):
    return request.param


@pytest.fixture
def serve_http():
    return serve_on_http
