"""The links between processes: the simulated network, with a real socket at each end.

    caller ──HTTP──> the link's port ──simulated link──> the target's _RelayServer ──HTTP──> node

Faults therefore behave the same in simulated and real runs, and the same code records the connections. Each
connection carries one request.
"""

import re
import socket
import struct
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

import h11
import trio

from feedmesh.sim.trace.records import Link
from feedmesh.transport import Response, TransportClient, TransportError, error_messages
from feedmesh.transport.interface import MAX_BODY_BYTES
from feedmesh.transport.memory import Call, Network, Observer
from feedmesh.transport.memory.connection import MemoryConnection
from feedmesh.transport.memory.host import MemoryServer

# Not forwarded. Dropping `accept-encoding` keeps bodies uncompressed, so that the checkers can read them.
_HOP_BY_HOP_HEADERS = {
    *("accept-encoding", "connection", "content-length", "expect", "host"),
    *("keep-alive", "transfer-encoding", "upgrade"),
}
_UPTIME_PATTERN = re.compile(rb'("uptime"\s*:\s*)(\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)')


def _build_forwarded_headers(headers: Mapping[str, str]) -> dict[str, str]:
    end_to_end = {name: value for name, value in headers.items() if name not in _HOP_BY_HOP_HEADERS}
    return end_to_end | {"connection": "close"}


class Relays:
    """Opens a loopback port for each (source, target) link, and proxies its requests through `network`."""

    def __init__(
        self,
        network: Network,
        observer: Observer,
        client: TransportClient,
        nursery: trio.Nursery,
        admit_request: Callable[[str, str, str], Awaitable[bytes | None]],
    ) -> None:
        """Each request awaits `admit_request(source, target, path)`, which may return its JSON response."""
        self.network = network
        self.node_urls: dict[str, str] = {}  # the URL of each node that is listening
        self.clock_speeds: dict[str, float] = {}  # by node
        self._observer = observer
        self._client = client
        self._nursery = nursery
        self._admit_request = admit_request
        self._urls: dict[Link, str] = {}
        self._link_clients: dict[str, TransportClient] = {}
        nursery.start_soon(network.run)

    def add_machine(self, name: str) -> None:
        host = self.network.attach(name)
        host.server = _RelayServer(self._accept_connection)
        self._link_clients[name] = host.client

    def get_url(self, source: str, target: str) -> str:
        if (source, target) not in self._urls:
            listener = trio.socket.from_stdlib_socket(socket.create_server(("127.0.0.1", 0)))
            self._urls[source, target] = f"http://127.0.0.1:{listener.getsockname()[1]}"
            relay = partial(self._handle_connection, source, target)
            self._nursery.start_soon(trio.serve_listeners, relay, [trio.SocketListener(listener)])
        return self._urls[source, target]

    # From the caller's socket to the simulated link.

    async def _handle_connection(self, source: str, target: str, stream: trio.SocketStream) -> None:
        caller = _CallerConnection(stream)
        try:
            request, body = await caller.receive_request()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(caller.cancel_on_disconnect, nursery.cancel_scope)
                path = request.target.decode().partition("?")[0]
                if response_body := await self._admit_request(source, target, path):
                    await caller.send_json(response_body)
                else:
                    await self._proxy_request(
                        caller, self._link_clients[source], Network.get_url(target), request, body
                    )
                nursery.cancel_scope.cancel()
        except* trio.BrokenResourceError, h11.ProtocolError:
            pass

    async def _proxy_request(
        self,
        caller: _CallerConnection,
        link_client: TransportClient,
        url: str,
        request: h11.Request,
        body: bytes,
    ) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        method, target = request.method.decode(), request.target.decode()
        try:
            async with link_client.request(
                method, url + target, _build_forwarded_headers(headers), body
            ) as response:
                response_headers = [
                    (k.encode(), v.encode()) for k, v in _build_forwarded_headers(response.headers).items()
                ]
                await caller.send(h11.Response(status_code=response.status, headers=response_headers))
                while data := await response.receive():
                    await caller.send(h11.Data(data))
            await caller.send(h11.EndOfMessage())
        except TransportError as error:
            if str(error) != error_messages.CONNECTION_CLOSED:
                caller.reset_on_close()

    # From the simulated link to the target node's socket.

    def _accept_connection(self, connection: MemoryConnection, remote: str) -> bool:
        if url := self.node_urls.get(connection.call.target):
            self._nursery.start_soon(self._forward_to_node, connection, remote, url)
        return url is not None

    async def _forward_to_node(self, connection: MemoryConnection, remote: str, url: str) -> None:
        call = connection.call
        headers = _build_forwarded_headers(call.headers)
        if call.source != call.target:  # The socket is loopback, but the caller must appear remote.
            headers |= {"host": call.headers["host"], "x-forwarded-for": remote}
        url += f"{call.path}?{call.query}" if call.query else call.path
        self._observer.on_request_received(call)
        try:
            async with self._client.request(call.method, url, headers, call.body) as response:
                connection.write_head(response.status, Response(response.status, response.headers))
                with trio.CancelScope() as connection.writer_scope:
                    while connection.server_open and (data := await response.receive()):
                        connection.write(self._scale_uptime(call, data))
                        await connection.to_client.wait_for_capacity()
                connection.close_server()
        except TransportError as error:
            connection.close_server(str(error))

    def _scale_uptime(self, call: Call, data: bytes) -> bytes:
        """Convert `uptime` in a `/health` response to the caller's clock speed.

        A follower compares a peer's uptime with its own clock, and a command node's clock runs slower than
        the shared one.
        """
        source_speed, target_speed = self.clock_speeds.get(call.source), self.clock_speeds.get(call.target)
        if call.path != "/health" or not source_speed or not target_speed or source_speed == target_speed:
            return data
        return _UPTIME_PATTERN.sub(
            lambda match: b"%b%f" % (match[1], float(match[2]) * source_speed / target_speed), data, count=1
        )


class _RelayServer(MemoryServer):
    """The server end of a simulated link. It passes each connection to a callback that forwards it."""

    def __init__(self, accept: Callable[[MemoryConnection, str], bool]) -> None:
        self._on_accept = accept

    def accept(self, connection: MemoryConnection, remote: str) -> bool:
        return self._on_accept(connection, remote)


class _CallerConnection:
    """The server side of an HTTP/1.1 connection. It uses h11 directly so that it can send a TCP reset."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._http = h11.Connection(h11.SERVER)

    async def receive_request(self) -> tuple[h11.Request, bytes]:
        request = await self._receive_event()
        body = bytearray()
        # One byte over `MAX_BODY_BYTES` is enough for the node to reject the body.
        while isinstance(event := await self._receive_event(), h11.Data):
            body += event.data[: MAX_BODY_BYTES + 1 - len(body)]
        if not isinstance(request, h11.Request):
            raise trio.BrokenResourceError
        return request, bytes(body)

    async def _receive_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._stream.receive_some())
        return event

    async def send(self, event: h11.Event) -> None:
        await self._stream.send_all(self._http.send(event) or b"")

    async def send_json(self, body: bytes) -> None:
        headers = [("content-type", "application/json"), ("connection", "close")]
        for event in (h11.Response(status_code=200, headers=headers), h11.Data(body), h11.EndOfMessage()):
            await self.send(event)

    async def cancel_on_disconnect(self, scope: trio.CancelScope) -> None:
        async for _ in self._stream:
            pass
        scope.cancel()

    def reset_on_close(self) -> None:
        with suppress(OSError):
            self._stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
