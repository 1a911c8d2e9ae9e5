"""One simulated connection, in three sections: the client side, the server side, and fault handling."""

from collections.abc import Callable
from functools import partial

import trio

from feedmesh.transport import error_messages
from feedmesh.transport.interface import WEBSOCKET, Response, TransportError
from feedmesh.transport.memory.link import NetworkLink, Proxy
from feedmesh.transport.memory.observer import Call, Observer
from feedmesh.transport.memory.pipe import Pipe

_PROXY_PAGE = b"<!doctype html><title>Proxy</title><p>This page is from a proxy.\n"


class MemoryConnection:
    """Carries one request and its response, or one message stream, over a pair of pipes."""

    def __init__(
        self, call: Call, link: NetworkLink, observer: Observer, accept: Callable[[MemoryConnection], bool]
    ):
        self.call = call
        self._link = link
        self._observer = observer
        self._accept = accept  # passes the connection to the target's server; false if there is none
        message_mode = call.method == WEBSOCKET
        self.to_server = Pipe(link, message_mode=message_mode)
        self.to_client = Pipe(link, message_mode=message_mode, on_limit=self.reset)
        self.client_open = True
        self.server_open = True
        self.accepted = False
        self.last_write = b""
        self.writer_scope: trio.CancelScope | None = None
        self._head_arrived = False
        self._client_failure: str | None = None
        self._proxies: list[Proxy] = []
        self._proxy_buffer = bytearray()  # response data that a buffering proxy has not yet forwarded
        self._proxy_buffer_limit = 0

    # The client's end.

    async def open(self) -> None:
        """Send the request, and wait for the status and headers."""
        self._link.connections[self] = None
        self._observer.on_request_sent(self.call)
        if self.call.body:
            self.to_server.enqueue(self.call.body)
        self.to_server.enqueue(self._handle_request_arrival)
        while not self._head_arrived or not self.client_open:
            if self.to_client.failure:
                self._client_failure = self.to_client.failure
                raise TransportError(self.to_client.failure)
            await self.to_client.wait()
        self._observer.on_headers_received(self.call)

    async def read(self) -> bytes | None:
        try:
            data = await self.to_client.read()
        except TransportError as error:
            self._client_failure = str(error)
            raise
        if data is not None:
            self._observer.on_data_received(self.call, data)
        return data

    def close_client(self, reason: str | None = None) -> None:
        if not self.client_open:
            return
        self.client_open = False
        self._observer.on_closed(self.call, "client", reason or self._client_failure)
        self.to_client.close_read_end()
        self.to_server.close_write_end()
        if not self.server_open:
            del self._link.connections[self]
        elif self._link.dropping and not self.accepted:
            # The request has not reached the server, so close at once and it never will.
            self._handle_client_disconnect(error_messages.CONNECTION_CLOSED)
        else:
            self.to_server.enqueue(partial(self._handle_client_disconnect, error_messages.CONNECTION_CLOSED))

    # The server's end.

    def _handle_request_arrival(self) -> None:
        if self._link.refusing:
            self.close_server(error_messages.CONNECTION_REFUSED)
            return
        if self._link.proxies:
            self._apply_proxies()
        if self.server_open:
            self.accepted = self._accept(self)
            if not self.accepted:
                self.close_server(error_messages.CONNECTION_REFUSED)

    def write_head(self, status: int, response: Response | None = None) -> None:
        if self.server_open:
            self.call.status = status
            if response:
                self.call.response_headers = {name.lower(): value for name, value in response.headers.items()}
            self._observer.on_headers_sent(self.call)
            self.to_client.enqueue(self._handle_head_arrival)

    def _handle_head_arrival(self) -> None:
        self._head_arrived = True
        self.to_client.wake_all()

    def write(self, data: bytes) -> None:
        if not self.server_open:
            return
        self.last_write = data
        self._observer.on_data_sent(self.call, data)
        if self._proxy_buffer_limit:
            self._proxy_buffer += data
            if len(self._proxy_buffer) >= self._proxy_buffer_limit:
                self._flush_proxy_buffer()
        else:
            self.to_client.enqueue(data)

    def close_server(self, failure: str | None = None) -> None:
        """Close the server side. The client receives EOF, or `failure`, after the data already sent."""
        if not self.server_open:
            return
        if failure is None:
            self._flush_proxy_buffer()
        self.to_client.enqueue(
            self._handle_eof_arrival if failure is None else partial(self._handle_failure_arrival, failure)
        )
        self._mark_server_closed(failure)

    def _handle_eof_arrival(self) -> None:
        self.to_client.set_eof()
        self.to_server.close_write_end()

    def _handle_failure_arrival(self, reason: str) -> None:
        self.to_client.set_failure(reason)
        self.to_server.close_write_end()

    def _handle_client_disconnect(self, reason: str) -> None:
        if self.server_open:
            self._mark_server_closed(reason)

    def _mark_server_closed(self, reason: str | None) -> None:
        self.server_open = False
        if self.writer_scope and reason:
            self.writer_scope.cancel()
        self.to_server.set_failure(error_messages.CONNECTION_CLOSED)
        self.to_client.close_write_end()
        self._observer.on_closed(self.call, "server", reason)
        if not self.client_open:
            del self._link.connections[self]

    # Faults.

    def reset(self) -> None:
        """Reset the connection on both sides immediately, with no latency."""
        self._handle_failure_arrival(error_messages.CONNECTION_RESET)
        self._handle_client_disconnect(error_messages.CONNECTION_RESET)

    def handle_link_healed(self) -> None:
        self._proxies, self._proxy_buffer_limit = [], 0
        if self.server_open:
            self._flush_proxy_buffer()
        self.to_server.reschedule_in_flight()
        self.to_client.reschedule_in_flight()

    def _apply_proxies(self) -> None:
        self._proxies = self._link.select_proxies(self.call.path)
        for proxy in self._proxies:
            if proxy.authorization is not None:
                self.call.headers["authorization"] = proxy.authorization
            if proxy.buffer_bytes and self.call.method != WEBSOCKET:
                self._proxy_buffer_limit = max(self._proxy_buffer_limit, proxy.buffer_bytes)
            if proxy.close_after_s is not None:
                self._link.timers.call_at(
                    self._link.timers.now() + proxy.close_after_s, self._handle_proxy_timeout
                )
            if proxy.status is not None:
                self.call.by_proxy = True
                headers = {"content-type": "text/html", **dict(proxy.headers)}
                self.write_head(proxy.status, Response(proxy.status, headers))
                self.write(_PROXY_PAGE if proxy.body is None else proxy.body)
                self.close_server()

    def _handle_proxy_timeout(self, _now: float) -> None:
        if self._proxies:
            self.close_server(error_messages.CONNECTION_CLOSED)

    def _flush_proxy_buffer(self) -> None:
        if self._proxy_buffer:
            self.to_client.enqueue(self._proxy_buffer.take_bytes())
