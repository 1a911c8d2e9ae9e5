"""Records the connections of the in-memory network in the trace."""

from collections.abc import Callable, Mapping
from urllib.parse import urlencode

from feedmesh.actors.settings import Peer, Settings
from feedmesh.actors.settings.types import NamedToken
from feedmesh.sim.trace import Record, records
from feedmesh.transport.memory import Call, Observer
from feedmesh.transport.memory.observer import ConnectionSide

_PEER_PERMISSIONS = ("read", "publish", "execute")
_EXECUTE_PATHS = (
    "/task",
    "/mesh/task",
    "/channels",
    "/traces",
    "/reminders",
    "/runs",
    "/workflows",
    "/api/workflows",
)


class ConnectionRecorder(Observer):
    """A network observer that appends a trace record for each stage of each connection."""

    def __init__(
        self, trace: list[Record], now: Callable[[], float], get_settings: Callable[[str], Settings]
    ) -> None:
        self._add_record = trace.append
        self._now = now
        self._get_settings = get_settings

    def on_request_sent(self, call: Call) -> None:
        query = add_cursor_to_query(call.query, call.headers)
        self._add_record(
            records.Opened(
                self._now(), call.id, call.source, call.target, call.method, call.path, query, call.body
            )
        )

    def on_request_received(self, call: Call) -> None:
        self._add_record(
            records.Handled(self._now(), call.id, has_sufficient_token(call, self._get_settings(call.target)))
        )

    def on_headers_sent(self, call: Call) -> None:
        headers = select_recorded_headers(call.response_headers)
        self._add_record(records.Answered(self._now(), call.id, call.status or 0, headers, call.by_proxy))

    def on_headers_received(self, call: Call) -> None:
        self._add_record(records.Heard(self._now(), call.id))

    def on_data_sent(self, call: Call, data: bytes) -> None:
        self._add_record(records.Wrote(self._now(), call.id, data))

    def on_data_received(self, call: Call, data: bytes) -> None:
        self._add_record(records.Delivered(self._now(), call.id, data))

    def on_closed(self, call: Call, end: ConnectionSide, reason: str | None) -> None:
        self._add_record(records.Closed(self._now(), call.id, end, reason))


def add_cursor_to_query(query: str, headers: Mapping[str, str]) -> str:
    """Return `query` with the `Last-Event-ID` header, if there is one, prepended as the `cursor` parameter."""
    cursor = headers.get("last-event-id")
    return query if cursor is None else f"{urlencode({'cursor': cursor})}&{query}".removesuffix("&")


def has_sufficient_token(call: Call, settings: Settings) -> bool:
    """Return whether `call` has a token that `settings` allows for its route.

    This shares no code with the node's access control, which is under test.
    """
    token = call.headers.get("authorization", "").removeprefix("Bearer ")
    if not token:
        return False
    if call.path.startswith("/api/events"):
        return token == settings.audit.api_key
    if token == settings.auth.token:
        return True
    permission = _get_required_permission(call.method, call.path)
    entries: list[NamedToken | Peer] = [*settings.auth.tokens, *settings.mesh.peers]
    for entry in entries:
        if entry.token == token:
            return permission in (_PEER_PERMISSIONS if entry.permissions is None else entry.permissions)
    return False


def _get_required_permission(method: str, path: str) -> str:
    if path.startswith("/reload"):
        return "admin"
    if method == "POST" and path.startswith("/user-tasks/"):
        return "approve"
    if path.startswith(_EXECUTE_PATHS):
        return "execute"
    return "publish" if method == "POST" else "read"


def select_recorded_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name == "content-type" or name[:2] == "x-"}
