"""Validation of query parameters. An ignored filter would give a wrong result with status 200."""

from collections.abc import Collection

from feedmesh.actors.server.access import Access
from feedmesh.actors.server.endpoint import Endpoint, HttpError
from feedmesh.transport import Request

# HTTP libraries add this parameter to bypass caches.
_CACHE_BUSTER = "_"

# These take a comma-separated list, so repeating one adds to the list.
_LIST_PARAMETERS = ("kind", "type", "skip")


def check_query(request: Request, endpoint: Endpoint) -> None:
    """Raise a 400 `HttpError` if `endpoint` would ignore a parameter, or one of its values."""
    for name in request.repeated_names:
        if name in endpoint.query and name not in _LIST_PARAMETERS:
            raise HttpError(400, f"the query parameter `{name}` is repeated, but takes one value")
    # Links and probes add parameters to open routes, and agent-swarm's API ignores unknown ones.
    if endpoint.method != "POST" and endpoint.access not in (Access.OPEN, Access.API_KEY):
        reject_unknown_parameters(request, endpoint.query, endpoint.pattern)


def reject_unknown_parameters(request: Request, known_names: Collection[str], route: str) -> None:
    for name in request.query:
        if name not in known_names and name != _CACHE_BUSTER:
            expected = ", ".join(known_names) or "no parameters"
            raise HttpError(400, f"unknown query parameter {name!r:.80}: {route} takes {expected}")


def parse_choice(request: Request, name: str, *choices: str) -> str | None:
    """Return the parameter `name`, or `None` if it is absent or empty. A value not in `choices` is 400."""
    value = request.query.get(name) or None
    if value is not None and value not in choices:
        raise HttpError(400, f"`{name}` must be {' or '.join(choices)}, or absent; got {value!r:.80}")
    return value
