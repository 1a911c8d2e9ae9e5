"""The async HTTP client for trio and asyncio, built on httpx.

It uses only httpx's transport layer, not `httpx.AsyncClient`. That layer has no timeouts, cookies or
redirects, and ignores `HTTP_PROXY`, which would send peers' tokens to the proxy.
"""

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Self

import httpx

from feedmesh.transport import error_messages
from feedmesh.transport.concurrency import get_async_library, is_trio_running
from feedmesh.transport.http.errors import describe_error, is_shortage
from feedmesh.transport.http.tls import create_client_context
from feedmesh.transport.interface import ClientResponse, MessageStream, SocketShortageError, TransportError
lazy from feedmesh.transport.http.asyncio_websocket import open_asyncio_websocket
lazy from feedmesh.transport.http.websocket_client import open_websocket

# Each stream occupies a connection, so the number of connections is unlimited. An idle connection expires
# before a server would close it (Node.js does after 5 s); otherwise a request could race with the close.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=4)

# Under asyncio, httpx does not wrap a TLS error that follows the handshake.
_HTTPX_ERRORS = (httpx.TransportError, ssl.SSLError)

# httpx reads 64 KiB at a time. With reads of this size, a follower needs a fifth less CPU for each event.
_STREAM_READ_BYTES = 256 * 1024


class HttpClient:
    """A `TransportClient` on real sockets, with one connection pool per URL scheme."""

    def __init__(self, *, ca: str | None = None) -> None:
        """`ca` is the path of a file of CA certificates to trust in addition to the system's."""
        self._tls = create_client_context(ca) if ca else None
        self._pools: dict[str, httpx.AsyncHTTPTransport] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    @asynccontextmanager
    async def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> AsyncIterator[ClientResponse]:
        request = httpx.Request(
            method, _parse_url(url), headers=_encode_headers(headers), content=body or None
        )
        try:
            response = await self._get_pool(request.url.scheme).handle_async_request(request)
        except _HTTPX_ERRORS as error:
            raise _make_transport_error(error) from None
        if response.headers.get("content-type") == "text/event-stream":
            _enlarge_reads(response.extensions["network_stream"])
        client_response = _HttpClientResponse(response)
        try:
            yield client_response
        finally:
            await client_response.close()

    def open_socket(self, url: str, headers: Mapping[str, str]) -> AbstractAsyncContextManager[MessageStream]:
        parsed_url = _parse_url(url)
        return (open_websocket if is_trio_running() else open_asyncio_websocket)(
            parsed_url,
            _encode_headers(headers),
            self._get_tls_context() if parsed_url.scheme == "https" else None,
        )

    def _get_pool(self, scheme: str) -> httpx.AsyncHTTPTransport:
        if scheme not in self._pools:
            # Loading the system's certificates takes 20 ms, so skip it for plain HTTP.
            tls = self._get_tls_context() if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._pools[scheme] = httpx.AsyncHTTPTransport(verify=tls, limits=_LIMITS, trust_env=False)
        return self._pools[scheme]

    def _get_tls_context(self) -> ssl.SSLContext:
        self._tls = self._tls or create_client_context(None)
        return self._tls


class _HttpClientResponse:
    """Adapts an `httpx.Response` to `ClientResponse`."""

    def __init__(self, response: httpx.Response) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.status = response.status_code
        self.headers = dict(response.headers)
        self._library = get_async_library()
        self._stream = response.stream
        self._chunks = aiter(response.stream)
        self._failure: TransportError | None = None

    async def receive(self) -> bytes:
        if self._failure:
            await self._library.lowlevel.checkpoint()
            raise self._failure
        try:
            return bytes(await anext(self._chunks, b""))
        except _HTTPX_ERRORS as error:
            self._failure = _make_transport_error(error)
            raise self._failure from None
        except BaseException:  # cancellation
            self._failure = TransportError(error_messages.CONNECTION_CLOSED)
            raise

    async def close(self) -> None:
        with self._library.CancelScope(shield=True):
            await self._stream.aclose()
            # httpx nests four async generators. Only iterating until the closed socket raises finalizes all.
            with suppress(*_HTTPX_ERRORS):
                async for _ in self._chunks:
                    pass


def _enlarge_reads(network_stream: Any) -> None:
    """Make one connection read `_STREAM_READ_BYTES` at a time. httpx has no option for that."""
    read = type(network_stream).read
    network_stream.read = lambda _, timeout=None: read(network_stream, _STREAM_READ_BYTES, timeout)


def _parse_url(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        parsed_url = httpx.URL(url)
        if (
            parsed_url.scheme in ("http", "https")
            and parsed_url.host
            and 0 <= (parsed_url.port or 0) <= 0xFFFF
        ):
            return parsed_url
    raise TransportError(error_messages.INVALID_URL)


def _encode_headers(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.strip().encode(errors="replace")) for name, value in headers.items()]


def _make_transport_error(error: Exception) -> TransportError:
    if isinstance(error, httpx.LocalProtocolError):
        return TransportError(error_messages.INVALID_HEADER)
    if isinstance(error, httpx.ConnectError) and is_shortage(error):
        return SocketShortageError(describe_error(error))
    is_malformed = isinstance(error, httpx.RemoteProtocolError) and str(error).startswith("illegal")
    return TransportError(
        describe_error(error, error_messages.NOT_HTTP if is_malformed else error_messages.CONNECTION_CLOSED)
    )
