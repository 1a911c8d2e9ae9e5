"""The options shared by all client commands, and a synchronous client for the node that they select."""

import atexit
import functools
import gc
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

import click
import msgspec

from feedmesh.actors.client.responses import NodeError, decode_response, make_unreachable_error
from feedmesh.actors.events.envelope import replace_lone_surrogates
from feedmesh.actors.events.timestamps import format_timestamp, seconds_to_ms
from feedmesh.actors.settings import SettingsError, parse_duration
from feedmesh.cli.output import CommandError, InvalidInputError
from feedmesh.discovery import NodeAddress, get_caller_context, resolve_node_address
from feedmesh.transport import TransportError
from feedmesh.transport.http.sync_client import send_request

# A node responds immediately to every request except a task, which is sent without a timeout.
_REQUEST_TIMEOUT_S = 30.0

# Skips the collections at exit, which take a tenth of a short command's time.
atexit.register(gc.freeze)

Json = dict[str, Any]
Fields = Mapping[str, object]


@dataclass(frozen=True, slots=True)
class RemoteNode:
    """A synchronous client for one node.

    Methods raise `NodeError`. Fields whose value is `None` are omitted from `query` and `body`.
    """

    address: NodeAddress

    def get[T](self, path: str, response_type: type[T], query: Fields | None = None) -> T:
        return decode_response(*self.send_request("GET", path, query=query), response_type)

    def post(self, path: str, body: Fields, timeout_s: float | None = _REQUEST_TIMEOUT_S) -> Json:
        return decode_response(*self.send_request("POST", path, body=body, timeout_s=timeout_s), Json)

    def send_request(
        self,
        method: str,
        path: str,
        *,
        query: Fields | None = None,
        body: Fields | None = None,
        timeout_s: float | None = _REQUEST_TIMEOUT_S,
    ) -> tuple[int, bytes]:
        target = f"{path}?{urlencode(_drop_none_values(query))}" if query else path
        url, token = self.address.url, self.address.token
        headers = {"content-type": "application/json"} | (
            {"authorization": f"Bearer {token}"} if token else {}
        )
        encoded = None if body is None else msgspec.json.encode(_drop_none_values(body))
        try:
            return send_request(
                method, url + target, headers, encoded, ca=self.address.ca, timeout_s=timeout_s
            )
        except TransportError as error:
            raise make_unreachable_error(url, error) from None


def node_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--node`, `--token` and `--ca` to `command`, and pass it `node: RemoteNode` instead.

    A `NodeError` or `SettingsError` becomes a one-line error message and an exit status.
    """

    @click.option(
        "--node", "url", metavar="URL", help="Node URL. Default: FEEDMESH_URL, or the local config."
    )
    @click.option("--token", metavar="TOKEN", help="Mesh token. Default: MESH_TOKEN, or the local config.")
    @click.option("--ca", metavar="FILE", help="Certificates to trust. Default: FEEDMESH_CA, or mesh.ca.")
    @functools.wraps(command)
    def run_with_node(url: str | None, token: str | None, ca: str | None, **options: object) -> None:
        options = {name: _sanitize_argument(value) for name, value in options.items()}
        try:
            command(node=RemoteNode(resolve_node_address(url, token, ca)), **options)
        except SettingsError as error:
            raise InvalidInputError(error) from None
        except NodeError as error:
            raise (InvalidInputError if error.status in (400, 413) else CommandError)(error) from None

    return run_with_node


def quote_path_segment(name: str) -> str:
    """Percent-encode `name` as one segment of a URL path."""
    if not name:  # for example, an unset shell variable; the path would then match a different route
        raise InvalidInputError("the name or id is empty")
    return quote(name, safe="")


def get_lineage_fields() -> Json:
    """Return the request fields that propagate the root and parent ids of the calling task, if any."""
    caller = get_caller_context()
    return {"rootId": caller.root_id, "parentEventId": caller.parent_id}


def _drop_none_values(fields: Fields) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _sanitize_argument(argument: object) -> object:
    """Replace lone surrogates, which Python uses for non-UTF-8 arguments and a request cannot encode."""
    if isinstance(argument, tuple):
        return tuple(map(_sanitize_argument, argument))
    return replace_lone_surrogates(argument) if isinstance(argument, str) else argument


def resolve_relative_time(since: str) -> str:
    """Convert a duration such as `10m` to the timestamp that long ago. Return other values unchanged."""
    if since.endswith(("s", "m", "h", "d")):
        with suppress(ValueError):
            return format_timestamp(seconds_to_ms(max(0, time.time() - parse_duration(since))))
    return since
