"""HTTP requests to another node."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode
lazy from email.utils import mktime_tz, parsedate_tz

import msgspec

from feedmesh.actors.settings import Peer, Settings, format_duration
from feedmesh.transport import ClientResponse, TransportClient, TransportError
from feedmesh.transport.budget import BudgetExceededError, ByteBudget, Reservation
from feedmesh.transport.concurrency import get_async_library

# About twice the size of a full ring of 100,000 envelopes.
MAX_RESPONSE_BYTES = 64 * 1024 * 1024

# A response of this size needs no reservation, so that probes succeed while another peer fills the budget.
_UNRESERVED_BYTES = 16 * 1024

# A response body that stays slower than this times out, so that it cannot occupy its reader forever.
_MIN_BYTES_PER_S = 1024

# The percent-encoded name of the node that sends a request.
NODE_HEADER = "x-feedmesh-node"

# Without `accept-encoding`, a server may compress the response.
_DEFAULT_HEADERS = {"user-agent": "feedmesh", "accept-encoding": "identity"}

_STATUS_HINTS = {
    204: "the response has no content",
    401: "the peer does not accept our token",
    403: "the peer or a proxy denies access",
    404: "no such route; check the peer's URL",
    407: "a proxy requires authentication",
    429: "too many requests",
    **dict.fromkeys((301, 302, 303, 307, 308), "redirects are not followed; use the final URL"),
}


@dataclass(frozen=True, slots=True)
class PeerClient:
    """Sends requests to one node's base URL, with its bearer token."""

    client: TransportClient
    url: str  # it may end in a slash, or in a path prefix
    token: str | None = field(repr=False)
    budget: ByteBudget | None = None  # limits the memory of responses that are being received
    sender_name: str | None = None  # if the requests are a node's

    @property
    def headers(self) -> dict[str, str]:
        return {
            **_DEFAULT_HEADERS,
            **({"authorization": f"Bearer {self.token}"} if self.token else {}),
            **({NODE_HEADER: quote(self.sender_name)} if self.sender_name else {}),
        }

    def build_url(self, path: str, query: Mapping[str, str] | None = None) -> str:
        return self.url.rstrip("/") + path + ("?" + urlencode(query, safe=":,") if query else "")

    def request(
        self,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        *,
        headers: Mapping[str, str] | None = None,
        method: str = "POST",
    ) -> AbstractAsyncContextManager[ClientResponse]:
        """Send a GET, or use `method` if `body` is given."""
        headers = {**self.headers, "accept": "application/json", **(headers or {})}
        if body is None:
            return self.client.request("GET", self.build_url(path, query), headers)
        headers["content-type"] = "application/json"
        return self.client.request(method, self.build_url(path, query), headers, msgspec.json.encode(body))

    async def read_response(
        self,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        on_progress: Callable[[int], None] | None = None,
        *,
        max_bytes: int = MAX_RESPONSE_BYTES,
        method: str = "POST",
        on_headers: Callable[[Mapping[str, str]], None] = lambda _: None,
    ) -> tuple[int, bytes]:
        """Return the status and the complete body, with no timeout. Raises `TransportError`."""
        received = bytearray()
        with Reservation(self.budget, self.url) if self.budget else nullcontext() as reservation:
            async with self.request(path, query, body, method=method) as response:
                on_headers(response.headers)
                while chunk := await response.receive():
                    received += chunk
                    if len(received) > max_bytes:
                        raise TransportError(f"the answer to {path} is over {max_bytes >> 20} MiB")
                    if reservation and len(received) > _UNRESERVED_BYTES:
                        await reserve_response_bytes(reservation, len(received), path)
                    if on_progress:
                        on_progress(len(chunk))
        return response.status, received.take_bytes()

    async def fetch(
        self,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        *,
        timeout_s: float,
        method: str = "POST",
        on_headers: Callable[[Mapping[str, str]], None] = lambda _: None,
    ) -> tuple[int, bytes]:
        """`read_response` with an idle timeout: `timeout_s` without data raises `TransportError`.

        Each chunk extends the timeout by its size at `_MIN_BYTES_PER_S`, so a large response may take longer.
        """
        library = get_async_library()

        def extend_deadline(byte_count: int) -> None:
            extended = timeout_scope.deadline + byte_count / _MIN_BYTES_PER_S
            timeout_scope.deadline = min(extended, library.current_time() + timeout_s)

        with library.move_on_after(timeout_s) as timeout_scope:
            return await self.read_response(
                path, query, body, extend_deadline, method=method, on_headers=on_headers
            )
        raise TransportError(f"no answer to {path} within {format_duration(timeout_s)}")


async def reserve_response_bytes(reservation: Reservation, size: int, path: str) -> None:
    """Change `reservation` to `size` for the response to `path`, or raise `TransportError` after a wait."""
    try:
        await reservation.request_size(size)
    except BudgetExceededError:
        raise TransportError(f"no memory is free for the answer to {path}") from None


def build_peer_client(
    peer: Peer, settings: Settings, client: TransportClient, budget: ByteBudget
) -> PeerClient:
    return PeerClient(client, peer.url, peer.token or settings.auth.token, budget, settings.node.name)


def describe_status(status: int) -> str:
    """Format `status` as a failure reason. Reasons are published, so the untrusted body is never included."""
    return f"HTTP {status}" + (f" ({_STATUS_HINTS[status]})" if status in _STATUS_HINTS else "")


def parse_retry_after(headers: Mapping[str, str], now_s: float) -> float:
    """Return the delay in seconds that `Retry-After` requests, or 0 if it is absent or invalid."""
    value = headers.get("retry-after", "").strip()
    if value.isdecimal():
        return float(value)
    with suppress(ValueError, OverflowError):
        if value and (date := parsedate_tz(value)):
            return max(0, mktime_tz(date) - now_s)
    return 0
