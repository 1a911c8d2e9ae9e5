"""The `Endpoint` type, and helpers that route handlers use to parse requests and build responses."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from inspect import get_annotations
from typing import Any

import msgspec

from feedmesh.actors.events import lineage
from feedmesh.actors.events.decoding import MAX_REQUEST_VALUES
from feedmesh.actors.events.stepwise_decoding import decode_json_in_steps
from feedmesh.actors.responses import JsonBody as JsonBody
from feedmesh.actors.server.access import Access
from feedmesh.transport import BodyWriter, Request, Response

RouteHandler = Callable[..., Awaitable[object]]

# AgentX ignores a root id that is longer than this.
MAX_ROOT_CHARS = 100


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One route: its method, path pattern, handler, access level and OpenAPI metadata."""

    method: str
    pattern: str
    handler: RouteHandler  # its docstring goes in the schema
    access: Access
    # For a route whose permission depends on the request: returns what is required instead of `access`.
    select_access: Callable[[Request], Access] | None = None
    query: Mapping[str, str] = field(default_factory=dict)  # the description of each accepted parameter
    status: int = 200
    # The remaining fields are used only for the OpenAPI schema.
    body: Any = None
    response: Any = None  # a type for JSON, or a content type for anything else, or a tuple of these


class EndpointList(list[Endpoint]):
    """The endpoints of one module."""

    def register[H: RouteHandler](
        self, method: str, pattern: str, access: Access, **fields: Any
    ) -> Callable[[H], H]:
        """Return a decorator that adds a handler. `body` and `response` default to its annotations."""

        def add_handler(handler: H) -> H:
            types = get_annotations(handler)
            defaults = {"body": types.get("body"), "response": types["return"]}
            self.append(Endpoint(method, pattern, handler, access, **defaults | fields))
            return handler

        return add_handler


class HttpError(Exception):
    """Raised by a handler to respond with `status` and the body `{"error": reason}`."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@contextmanager
def convert_error(error_type: type[Exception], status: int) -> Iterator[None]:
    """Raise an `error_type` from the block as an `HttpError` with `status` and the same message."""
    try:
        yield
    except error_type as error:
        raise HttpError(status, str(error)) from None


class LineageBody(JsonBody, frozen=True, kw_only=True):
    """A request body with an optional `rootId` and `parentEventId`. Invalid values are ignored."""

    root_id: Any = None
    parent_event_id: Any = None

    @contextmanager
    def use_lineage(self) -> Iterator[lineage.Lineage]:
        """Make events that are published inside the block inherit this request's root and parent ids."""
        root, parent = (
            value if isinstance(value, str) and 0 < len(value) <= MAX_ROOT_CHARS else None
            for value in (self.root_id, self.parent_event_id)
        )
        origin = lineage.Lineage(root, parent if root else None)
        with lineage.use_lineage(origin):
            yield origin


async def read_json[T](request: Request, body_type: type[T]) -> T:
    """Decode the request body as `body_type`, or raise a 400 `HttpError`. An empty body counts as `{}`.

    The content type is ignored, because `curl -d` sends that of a form.
    """
    try:
        return await decode_json_in_steps(await request.read_body() or b"{}", body_type, MAX_REQUEST_VALUES)
    except ValueError as error:
        raise HttpError(400, str(error)) from None


def make_json_response(value: object, status: int = 200) -> Response:
    return Response(status, {"content-type": "application/json"}, msgspec.json.encode(value))


def make_sse_response(write: BodyWriter, headers: Mapping[str, str] | None = None) -> Response:
    # `cache-control` and `x-accel-buffering` ask proxies not to buffer the stream.
    default_headers = {
        "content-type": "text/event-stream",
        "cache-control": "no-cache, no-transform",
        "x-accel-buffering": "no",
    }
    return Response(200, {**default_headers, **(headers or {})}, write)


def encode_sse_frame(event: str, data: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event.encode(), msgspec.json.encode(data))


def parse_positive_limit(request: Request) -> int | None:
    """Return the `limit` query parameter, or `None` if it is not a positive number (as AgentX does)."""
    try:
        limit = int(float(request.query.get("limit", "")))
    except ValueError, OverflowError:
        return None
    return limit if limit > 0 else None
