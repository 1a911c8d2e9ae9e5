"""A synchronous HTTP client, for commands that need no event loop.

Importing trio and httpx takes several times as long as the rest of a short command, so this module uses the
standard library. Like `HttpClient`, it follows no redirects and ignores proxy settings.
"""

import http.client
from collections.abc import Mapping
from contextlib import closing
from urllib.parse import quote, urlsplit

from feedmesh.transport import error_messages
from feedmesh.transport.http.errors import describe_error
from feedmesh.transport.http.tls import create_client_context
from feedmesh.transport.interface import TransportError

# Independent of `timeout_s`: a running server accepts connections immediately, even if it is slow to respond.
_CONNECT_TIMEOUT_S = 10.0


def send_request(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    *,
    ca: str | None,
    timeout_s: float | None,
) -> tuple[int, bytes]:
    """Send one request, and return the response's status and complete body.

    Raises `TransportError` on any failure, including when no data arrives for `timeout_s` seconds.
    """
    connection, target = _create_connection(url, ca)
    try:
        with closing(connection):
            connection.connect()
            connection.sock.settimeout(timeout_s)
            connection.request(method, target, body, {k: v.strip().encode() for k, v in headers.items()})
            response = connection.getresponse()
            return response.status, response.read()
    except TimeoutError:
        raise TransportError("timed out waiting for the server") from None
    except (OSError, http.client.IncompleteRead) as error:
        raise TransportError(describe_error(error)) from None
    except http.client.HTTPException:
        raise TransportError(error_messages.NOT_HTTP) from None
    except ValueError:
        raise TransportError(error_messages.INVALID_HEADER) from None


def _create_connection(url: str, ca: str | None) -> tuple[http.client.HTTPConnection, str]:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        target = quote(parts.path, safe="/%") + (f"?{parts.query}" if parts.query else "")
        if host and parts.scheme == "http":
            return http.client.HTTPConnection(host, parts.port or 80, _CONNECT_TIMEOUT_S), target
        if host and parts.scheme == "https":
            port, tls = parts.port or 443, create_client_context(ca)
            return http.client.HTTPSConnection(host, port, timeout=_CONNECT_TIMEOUT_S, context=tls), target
    except ValueError, http.client.InvalidURL:
        pass
    raise TransportError(error_messages.INVALID_URL)
