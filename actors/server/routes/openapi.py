"""`GET /openapi.json`, generated from the endpoint table and the types that the routes decode and encode."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Any, get_args

import msgspec
lazy from quart import Blueprint

from feedmesh.actors import VERSION
from feedmesh.actors.responses import Refusal
from feedmesh.actors.server.access import Access, require_permission
from feedmesh.actors.server.endpoint import Endpoint
from feedmesh.transport import WEBSOCKET

Json = dict[str, Any]

_PATH_PARAMETER = re.compile(r"<(\w+)>")
_STRING_SCHEMA = {"type": "string"}

_SCHEMES = {
    "meshToken": {
        "type": "http",
        "scheme": "bearer",
        "description": "Needs the permission in `x-permission`, unless the caller is local and has it.",
    },
    "apiKey": {"type": "http", "scheme": "bearer", "description": "The audit log's key. Always needed."},
}
_SECURITY: dict[Access, list[Json]] = {Access.OPEN: [], Access.API_KEY: [{"apiKey": []}]}


def build_openapi_document(endpoints: Sequence[Endpoint]) -> Json:
    body_types = [
        Refusal,
        *(body_type for endpoint in endpoints for body_type in (endpoint.body, endpoint.response)),
    ]
    members = list(
        dict.fromkeys(
            m for body_type in body_types for m in _get_members(body_type) if not isinstance(m, str)
        )
    )
    schemas, components = msgspec.json.schema_components(members, ref_template="#/components/schemas/{name}")
    by_type = dict(zip(members, schemas, strict=True))
    paths: dict[str, Json] = {}
    for endpoint in endpoints:
        method = "get" if endpoint.method == WEBSOCKET else endpoint.method.lower()
        path = _PATH_PARAMETER.sub(r"{\1}", endpoint.pattern)
        paths.setdefault(path, {})[method] = _build_operation(endpoint, by_type)
    return {
        "openapi": "3.1.0",
        "info": {"title": "feedmesh", "version": VERSION},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": _SCHEMES},
    }


def _build_operation(endpoint: Endpoint, schemas: Mapping[Any, Json]) -> Json:
    def build_content(body_type: Any) -> Json:
        media: Json = {member: {} for member in _get_members(body_type) if isinstance(member, str)}
        if choices := [schemas[member] for member in _get_members(body_type) if not isinstance(member, str)]:
            media["application/json"] = {"schema": {"anyOf": choices} if choices[1:] else choices[0]}
        return {"content": media} if media else {}

    summary, _, details = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    in_path = _PATH_PARAMETER.findall(endpoint.pattern)
    in_query = endpoint.query.items()
    # An empty body counts as `{}`, so a body is required only if every member has a required field.
    needs_body = all(any(f.required for f in msgspec.structs.fields(m)) for m in _get_members(endpoint.body))
    status = 101 if endpoint.method == WEBSOCKET else endpoint.status
    error_response = {"description": "The cause is in `error`.", **build_content(Refusal)}
    return {
        "operationId": "_".join([endpoint.method.lower(), *re.findall(r"\w+", endpoint.pattern)]),
        "summary": summary,
        **({"description": details} if details else {}),
        "security": _SECURITY.get(
            endpoint.access, [*({"meshToken": [name]} for name in endpoint.access.permissions), {}]
        ),
        **({} if endpoint.access in _SECURITY else {"x-permission": endpoint.access}),
        "parameters": [
            *({"name": name, "in": "path", "required": True, "schema": _STRING_SCHEMA} for name in in_path),
            *(
                {"name": name, "in": "query", "description": description, "schema": _STRING_SCHEMA}
                for name, description in in_query
            ),
        ],
        **({"requestBody": build_content(endpoint.body) | {"required": needs_body}} if endpoint.body else {}),
        "responses": {
            str(status): {"description": summary, **build_content(endpoint.response)},
            "4XX": error_response,
            "5XX": error_response,
        },
    }


def _get_members(body_type: Any) -> tuple[Any, ...]:
    """Split `body_type` into its types and content types. msgspec has no schema for a union of structs."""
    if isinstance(body_type, UnionType):
        return get_args(body_type)
    if isinstance(body_type, tuple):
        return body_type
    return () if body_type is None else (body_type,)


def build_blueprint(list_endpoints: Callable[[], Sequence[Endpoint]]) -> Blueprint:
    blueprint = Blueprint("feedmesh_openapi", __name__)

    @blueprint.get("/openapi.json")
    @require_permission("read")
    async def get_document() -> tuple[bytes, dict[str, str]]:
        """This API's schema."""
        document = build_openapi_document(list_endpoints())
        return msgspec.json.encode(document), {"content-type": "application/json"}

    return blueprint
