"""Request routing. Both transports use this module, so they route identically."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from urllib.parse import unquote, unquote_plus

from feedmesh.transport.budget import RETRY_AFTER_S, BudgetExceededError
from feedmesh.transport.interface import (
    FALLBACK,
    MAX_BODY_BYTES,
    WEBSOCKET,
    BodyIncompleteError,
    BodyTooLargeError,
    Handler,
    Request,
    Response,
    Route,
    Upgrade,
)

_UPGRADE_HEADERS = {"upgrade": "websocket", "connection": "upgrade", "sec-websocket-version": "13"}


class Router:
    """Matches a request's method and path against a route table, and calls the route's handler."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self._routes = [route for route in routes if route.pattern != FALLBACK]
        self._fallback = next((route.handler for route in routes if route.pattern == FALLBACK), None)
        self._static_handlers = {(r.method, r.pattern): r.handler for r in routes if "<" not in r.pattern}

    async def dispatch(
        self,
        method: str,
        path: str,
        query: str,
        headers: Mapping[str, str],
        remote_address: str,
        read_body: Callable[[], Awaitable[bytes]],
        is_same_user: bool | None = True,
    ) -> Response | Upgrade:
        """Call the matching handler and return its result, or return an error response.

        `path` and `query` are still percent-encoded, so that a path parameter may contain a slash.
        """
        if method == "HEAD":
            method = "GET"  # the transport omits the body
        lookup_result = self._find_handler(method, path)
        if isinstance(lookup_result, Response):
            return lookup_result
        handler, params = lookup_result
        query_values, repeated_names = parse_query(query)
        try:
            return await handler(
                Request(
                    method,
                    unquote(path),
                    query_values,
                    headers,
                    remote_address,
                    params,
                    read_body,
                    is_same_user,
                    repeated_names,
                    query,
                )
            )
        except BodyTooLargeError:
            return make_error_response(
                413, f"the request body exceeds the limit of {MAX_BODY_BYTES >> 20} MiB"
            )
        except BodyIncompleteError:
            return make_error_response(408, "timed out waiting for the request body")
        except BudgetExceededError as error:
            return make_retry_response(error)

    def _find_handler(self, method: str, path: str) -> tuple[Handler, dict[str, str]] | Response:
        if handler := self._static_handlers.get((method, path)):
            return handler, {}
        segments = [unquote(segment) for segment in _split_path(path)]
        allowed_methods = []
        for route in self._routes:
            params = _match_pattern(_split_path(route.pattern), segments)
            if params is not None:
                if route.method == method:
                    return route.handler, params
                allowed_methods.append(route.method)
        if self._fallback and not allowed_methods:
            return self._fallback, {}
        return make_route_error_response(method, path, allowed_methods)


def make_route_error_response(method: str, path: str, allowed_methods: Sequence[str]) -> Response:
    """Return the 404, 405 or 426 response for a `path` that has routes only for `allowed_methods`."""
    if not allowed_methods:
        return make_error_response(404, f"there is no route {path:.200}")
    if method == "GET" and WEBSOCKET in allowed_methods:
        return make_error_response(
            426,
            "this route needs a WebSocket handshake of version 13; a proxy must forward the `Upgrade` header",
            **_UPGRADE_HEADERS,
        )
    allow_header = ", ".join("GET" if name == WEBSOCKET else name for name in allowed_methods)
    return make_error_response(
        405, f"method {method} is not allowed: use {' or '.join(allowed_methods)}", allow=allow_header
    )


def make_error_response(status: int, error: str, **headers: str) -> Response:
    body = json.dumps({"error": error}).encode()
    return Response(status, {"content-type": "application/json", **headers}, body)


def make_retry_response(error: BudgetExceededError) -> Response:
    return make_error_response(error.status, str(error), **{"retry-after": str(RETRY_AFTER_S)})


def parse_query(query: str) -> tuple[dict[str, str], Sequence[str]]:
    """Return `Request.query` and `Request.repeated_names`."""
    if not query:
        return {}, ()
    pairs = [part.partition("=")[::2] for part in query.split("&") if part]
    if "%" in query or "+" in query:
        pairs = [(unquote_plus(name), unquote_plus(value)) for name, value in pairs]
    if len(single_values := dict(pairs)) == len(pairs):
        return single_values, ()
    values: dict[str, list[str]] = {}
    for name, value in dict.fromkeys(pairs):
        values.setdefault(name, []).append(value)
    joined_values = {name: ",".join(items) for name, items in values.items()}
    return joined_values, [name for name, items in values.items() if len(items) > 1]


def matches_pattern(pattern: str, path: str) -> bool:
    return _match_pattern(_split_path(pattern), _split_path(path)) is not None


def _split_path(path: str) -> list[str]:
    return path.removesuffix("/").split("/")


def _match_pattern(pattern: Sequence[str], segments: Sequence[str]) -> dict[str, str] | None:
    if len(pattern) != len(segments):
        return None
    params = {}
    for expected, segment in zip(pattern, segments, strict=True):
        if expected.startswith("<") and segment:
            params[expected[1:-1]] = segment
        elif expected != segment:
            return None
    return params
