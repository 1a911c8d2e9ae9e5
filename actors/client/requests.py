"""A client's JSON requests."""

from collections.abc import Mapping
from urllib.parse import quote

from feedmesh.actors.client.responses import CLOSED_MESSAGE, decode_response, make_unreachable_error
from feedmesh.actors.client.websocket import CLIENT_FEED_SETTINGS
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.transport import TransportError


class RequestSender:
    """Sends requests to one node, once each. A failed connection raises `NodeError`."""

    def __init__(self, peer_client: PeerClient) -> None:
        self._peer_client = peer_client
        self.is_closed = False

    def check_open(self) -> None:
        if self.is_closed:
            raise RuntimeError(CLOSED_MESSAGE)

    async def fetch_response(
        self,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Mapping[str, object] | None = None,
        *,
        timeout_s: float = CLIENT_FEED_SETTINGS.idle_timeout_s,
        method: str = "POST",
    ) -> tuple[int, bytes]:
        """Send a GET, or with `method` the fields of `body` that are not `None`. Return the status and body."""
        self.check_open()
        fields = body and {name: value for name, value in body.items() if value is not None}
        try:
            return await self._peer_client.fetch(path, query, fields, timeout_s=timeout_s, method=method)
        except TransportError as error:
            raise make_unreachable_error(self._peer_client.url, error) from None

    async def fetch_json[T](
        self,
        response_type: type[T],
        path: str,
        query: Mapping[str, str] | None = None,
        body: Mapping[str, object] | None = None,
    ) -> T:
        """`fetch_response`, decoded as `response_type`. An error status raises `NodeError`."""
        return decode_response(*await self.fetch_response(path, query, body), response_type)


def quote_segment(parameter: str, value: str) -> str:
    """Percent-encode the argument `value` as one segment of a path."""
    if value in ("", ".", ".."):  # The path would match a different route.
        raise ValueError(f"`{parameter}` must not be {value!r}")
    return quote(value, safe="")
