"""One boot of one machine: a `TransportServer` and a `TransportClient` on the simulated network."""

import contextvars
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress

import trio

from feedmesh.transport import error_messages
from feedmesh.transport.interface import (
    MAX_BODY_BYTES,
    WEBSOCKET,
    BodyTooLargeError,
    BodyWriter,
    ClientResponse,
    MessageStream,
    Response,
    Route,
    TransportError,
    Upgrade,
    UpgradeRejectedError,
)
from feedmesh.transport.memory.connection import MemoryConnection
from feedmesh.transport.memory.observer import Observer
from feedmesh.transport.memory.pipe import Pipe
from feedmesh.transport.routing import Router

ConnectionFactory = Callable[[str, str, Mapping[str, str], bytes], MemoryConnection]


class Host:
    """The server and client of one simulated machine, from one boot until `detach`."""

    def __init__(self, url: str, observer: Observer, create_connection: ConnectionFactory) -> None:
        self.url = url
        self.server = MemoryServer(url, observer)
        self.client = MemoryClient(create_connection)

    def detach(self) -> None:
        """Disconnect the host, as a crash does: reset its connections, and block all further traffic."""
        self.server.detach()
        self.client.detach()


class MemoryServer:
    """A `TransportServer` on the simulated network.

    An exception in a handler propagates from `serve`, so it fails the simulation instead of being logged.
    """

    def __init__(self, url: str, observer: Observer) -> None:
        self._url = url
        self._observer = observer
        self._connections: dict[MemoryConnection, None] = {}  # an ordered set
        self._serve_state: tuple[trio.Nursery, contextvars.Context, Router] | None = None
        self._detached = False

    async def serve(
        self, routes: Sequence[Route], *, task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED
    ) -> None:
        async with trio.open_nursery() as nursery:
            self._serve_state = nursery, contextvars.copy_context(), Router(routes)
            try:
                task_status.started(self._url)
                await trio.sleep_forever()
            finally:
                self._serve_state = None

    def accept(self, connection: MemoryConnection, remote_address: str) -> bool:
        if self._serve_state is None or self._detached:
            return False
        nursery, context, router = self._serve_state
        self._connections[connection] = None
        context.run(
            lambda: nursery.start_soon(
                self._handle_connection, router, connection, remote_address, name="request"
            )
        )
        return True

    def detach(self) -> None:
        self._detached = True
        for connection in self._connections:
            connection.close_server(error_messages.CONNECTION_RESET)

    async def _handle_connection(
        self, router: Router, connection: MemoryConnection, remote_address: str
    ) -> None:
        call = connection.call

        async def read_body() -> bytes:
            if len(call.body) > MAX_BODY_BYTES:
                raise BodyTooLargeError
            return call.body

        try:
            if not connection.server_open and self._detached:
                return
            self._observer.on_request_received(call)
            response = await router.dispatch(
                call.method, call.path, call.query, call.headers, remote_address, read_body
            )
            if isinstance(response, Upgrade):
                await _run_websocket_handler(connection, response)
            else:
                await _send_response(connection, response)
        finally:
            del self._connections[connection]
            connection.close_server(error_messages.CONNECTION_CLOSED)  # a no-op if the response completed


async def _send_response(connection: MemoryConnection, response: Response) -> None:
    connection.write_head(response.status, response)
    if connection.call.method == "HEAD":
        connection.close_server()
    if not isinstance(response.body, bytes):
        await _stream_body(connection, response.body)
        return
    if response.body:
        connection.write(response.body)
    connection.close_server()


async def _stream_body(connection: MemoryConnection, write_body: BodyWriter) -> None:
    async def send(data: bytes) -> None:
        try:
            await connection.to_client.wait_for_capacity()
        except trio.Cancelled:
            connection.close_server(error_messages.CONNECTION_RESET)
            raise
        if data:
            connection.write(data)

    with trio.CancelScope() as connection.writer_scope:
        if not connection.server_open:
            connection.writer_scope.cancel()  # the writer still starts, so that it can clean up
        await write_body(send)
        connection.close_server()


async def _run_websocket_handler(connection: MemoryConnection, upgrade: Upgrade) -> None:
    connection.write_head(101)
    with suppress(TransportError):  # the client disconnected
        await upgrade.handle_websocket(
            _MemoryMessageStream(connection.to_client, connection.write, connection.to_server.read)
        )
    connection.close_server()


class _MemoryMessageStream:
    """A `MessageStream` over the pipes of a connection, for either side."""

    def __init__(
        self, outgoing_pipe: Pipe, write: Callable[[bytes], None], read: Callable[[], Awaitable[bytes | None]]
    ) -> None:
        self._outgoing_pipe, self._write, self._read = outgoing_pipe, write, read

    async def send(self, message: str) -> None:
        await self._outgoing_pipe.wait_for_capacity()
        self._write(message.encode())

    async def receive(self) -> str:
        data = await self._read()
        if data is None:
            raise TransportError(error_messages.CONNECTION_CLOSED)
        return data.decode()


class _MemoryClientResponse:
    """Adapts a `MemoryConnection` to `ClientResponse`."""

    def __init__(self, connection: MemoryConnection) -> None:
        assert connection.call.status is not None
        self._connection = connection
        self.status = connection.call.status
        self.headers = connection.call.response_headers

    async def receive(self) -> bytes:
        try:
            return await self._connection.read() or b""
        except trio.Cancelled:
            self._connection.close_client()
            raise


def _make_client_message_stream(connection: MemoryConnection) -> MessageStream:
    if connection.call.status != 101:
        raise UpgradeRejectedError(connection.call.status or 0)
    return _MemoryMessageStream(connection.to_server, connection.to_server.enqueue, connection.read)


class MemoryClient:
    """A `TransportClient` on the simulated network."""

    def __init__(self, create_connection: ConnectionFactory) -> None:
        self.create_connection = create_connection
        self.connections: dict[MemoryConnection, None] = {}  # an ordered set
        self.detached = False

    def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> _RequestContextManager[ClientResponse]:
        return _RequestContextManager(self, (method, url, headers, body), _MemoryClientResponse)

    def open_socket(self, url: str, headers: Mapping[str, str]) -> _RequestContextManager[MessageStream]:
        return _RequestContextManager(self, (WEBSOCKET, url, headers, b""), _make_client_message_stream)

    def detach(self) -> None:
        self.detached = True
        for connection in self.connections:
            connection.close_client(error_messages.CONNECTION_RESET)


class _RequestContextManager[T]:
    """Opens a connection on entry and closes it on exit.

    It is a class because `asynccontextmanager` would need an async generator (see `transport.interface`).
    """

    def __init__(
        self,
        client: MemoryClient,
        request: tuple[str, str, Mapping[str, str], bytes],
        wrap_connection: Callable[[MemoryConnection], T],
    ) -> None:
        self._client, self._request, self._wrap_connection = client, request, wrap_connection

    async def __aenter__(self) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._client.detached:
            await trio.lowlevel.checkpoint()
            raise TransportError(error_messages.CONNECTION_RESET)
        self._connection = self._client.create_connection(*self._request)
        self._client.connections[self._connection] = None
        try:
            await self._connection.open()
            return self._wrap_connection(self._connection)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        del self._client.connections[self._connection]
        self._connection.close_client()
