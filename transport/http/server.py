"""The HTTP server: its listeners, and the app that dispatches to the route table."""

import os
import socket
import ssl
import sys
import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import trio
from hypercorn.config import Config
from hypercorn.typing import WWWScope

from feedmesh.transport.budget import (
    CONNECTION_BUDGET_BYTES,
    REQUEST_BUDGET_BYTES,
    BudgetExceededError,
    ByteBudget,
)
from feedmesh.transport.http.admission import ConnectionTable
from feedmesh.transport.http.connection import Exchange, ServerConnection, Stream
from feedmesh.transport.http.errors import describe_error, is_shortage
from feedmesh.transport.http.exchange import HttpExchange
from feedmesh.transport.http.tls import create_server_context
from feedmesh.transport.http.websocket import WebSocketExchange
from feedmesh.transport.interface import MAX_BODY_BYTES, Response, Route, TransportError, Upgrade
from feedmesh.transport.routing import Router, make_error_response, make_retry_response

# Timeout for a request's headers, and for each chunk of its body.
_REQUEST_TIMEOUT_S = 10.0

# Browsers send every cookie of `localhost`, whichever program set it.
_MAX_HEAD_BYTES = 64 * 1024

# The kernel closes a connection whose client accepts no data for this long, such as a suspended laptop.
_TCP_USER_TIMEOUT_MS = 300_000

# The delay before `accept` is retried, while descriptors or memory are short.
_ACCEPT_RETRY_INTERVAL_S = 0.1

# Connections accepted in one iteration of the event loop. With only one, a busy node would leave new callers
# waiting. They use descriptors before they can replace idle connections, so the number is small.
_ACCEPT_BATCH_SIZE = 16


class HttpServer:
    """A `TransportServer` on real sockets."""

    def __init__(
        self,
        bind: str,
        *,
        tls: tuple[str, str] | None = None,
        on_error: Callable[[Exception], None] = traceback.print_exception,
        budget: ByteBudget | None = None,
        connection_budget: ByteBudget | None = None,
    ) -> None:
        """`bind` is `HOST:PORT`, and `tls` is the paths of a certificate and its private key.

        `on_error` is called with any exception that a handler raises. The client gets 500, and the server
        keeps running. `budget` limits the memory of all requests and responses in progress, and
        `connection_budget` that of the connections.
        """
        self._bind = bind
        self._tls = tls
        self._tls_context: ssl.SSLContext | None = None
        self._on_error = on_error
        self._budget = budget or ByteBudget("requests", REQUEST_BUDGET_BYTES)
        self._connection_budget = connection_budget or ByteBudget("connections", CONNECTION_BUDGET_BYTES)
        self._config = _build_hypercorn_config()

    def load_certificate(self) -> None:
        """Read the TLS files and use them for new connections. Raises `TransportError`, with no change."""
        if self._tls:
            self._tls_context = create_server_context(*self._tls)

    async def serve(
        self, routes: Sequence[Route], *, task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED
    ) -> None:
        app = _App(routes, self._on_error)
        connections = ConnectionTable(self._connection_budget, is_tls=bool(self._tls))

        async def serve_connection(tcp_stream: trio.SocketStream) -> None:
            stream: Stream = tcp_stream
            if self._tls_context:
                stream = trio.SSLStream(
                    tcp_stream, self._tls_context, server_side=True, https_compatible=True
                )
            try:
                await ServerConnection(stream, self._config, connections, self._budget).run(app)
            except Exception as error:
                self._on_error(error)  # an error on one connection must not stop the server

        self.load_certificate()
        listeners = await _open_listeners(self._bind)
        host, port = listeners[0].socket.getsockname()[:2]
        async with trio.open_nursery() as nursery:
            for listener in listeners:
                nursery.start_soon(_accept_connections, listener, connections, serve_connection)
            task_status.started(
                f"http{'s' if self._tls else ''}://{f'[{host}]' if ':' in host else host}:{port}"
            )


async def _accept_connections(
    listener: trio.SocketListener,
    connections: ConnectionTable,
    serve_connection: Callable[[trio.SocketStream], Awaitable[None]],
) -> None:
    async with trio.open_nursery() as nursery, listener:
        with socket.socket(fileno=os.dup(listener.socket.fileno())) as nonblocking_socket:
            nonblocking_socket.setblocking(False)
            while True:
                try:
                    nursery.start_soon(serve_connection, await listener.accept())
                except OSError as error:
                    if not is_shortage(error):
                        raise
                    connections.close_idle_connection()
                    await trio.sleep(_ACCEPT_RETRY_INTERVAL_S)
                with suppress(OSError):  # None is waiting, or `listener.accept` gets the same error.
                    for _ in range(_ACCEPT_BATCH_SIZE - 1):
                        accepted_socket = trio.socket.from_stdlib_socket(nonblocking_socket.accept()[0])
                        nursery.start_soon(serve_connection, trio.SocketStream(accepted_socket))


class _App:
    """Creates each request's exchange, and dispatches it through the same `Router` as the simulator."""

    def __init__(self, routes: Sequence[Route], on_error: Callable[[Exception], None]) -> None:
        self.on_error = on_error
        self._router = Router(routes)

    def create_exchange(self, scope: WWWScope) -> Exchange:
        return (HttpExchange if scope["type"] == "http" else WebSocketExchange)(self, scope)

    async def dispatch(
        self, method: str, scope: WWWScope, read_body: Callable[[], Awaitable[bytes]]
    ) -> Response | Upgrade:
        headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode(), raw_value.decode(errors="replace")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        assert scope["client"]
        path, query = scope["raw_path"].decode(), scope["query_string"].decode()
        try:
            connection = ServerConnection.from_scope(scope)
            await connection.admit_request(scope)
            return await self._router.dispatch(
                method, path, query, headers, scope["client"][0], read_body, connection.is_same_user
            )
        except BudgetExceededError as error:
            return make_retry_response(error)
        except Exception as error:
            self.on_error(error)
            return make_error_response(500, "internal error: see the node's log")


def _build_hypercorn_config() -> Config:
    config = Config()
    config.include_server_header = False
    config.keep_alive_timeout = _REQUEST_TIMEOUT_S
    config.keep_alive_max_requests = sys.maxsize
    config.h11_max_incomplete_size = _MAX_HEAD_BYTES
    config.websocket_max_message_size = MAX_BODY_BYTES
    return config


async def _open_listeners(bind: str) -> list[trio.SocketListener]:
    try:
        address = urlsplit(f"//{bind}")
        if not address.hostname or address.port is None or address.netloc != bind:
            raise ValueError(bind)
        listeners = await trio.open_tcp_listeners(address.port, host=address.hostname)
    except ValueError:
        raise TransportError(
            f"cannot listen on {bind}: expected HOST:PORT, such as 127.0.0.1:18800"
        ) from None
    except OSError as error:
        raise TransportError(f"cannot listen on {bind}: {describe_error(error)}") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        for listener in listeners:  # accepted sockets inherit the option; trio sets TCP_NODELAY on each
            listener.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _TCP_USER_TIMEOUT_MS)
    return listeners
