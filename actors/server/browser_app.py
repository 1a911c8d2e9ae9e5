"""The node's quart-trio app: the dashboard, the OpenAPI document and the embedder's blueprints.

It receives every request whose path matches no other endpoint, after the same middleware.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

lazy from quart import Blueprint

from feedmesh.actors.node_state import NodeState
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.server.access import Access, AccessControl, get_required_access
from feedmesh.actors.server.endpoint import Endpoint, EndpointList
from feedmesh.actors.server.routes import dashboard, openapi
from feedmesh.actors.settings import SettingsError
from feedmesh.transport import FALLBACK, WEBSOCKET, Request, Response, Upgrade
from feedmesh.transport.routing import matches_pattern
lazy from feedmesh.transport.quart_app import QuartApp

ENDPOINTS = EndpointList()

# The converter in a Quart rule's parameter, such as `int:` in `<int:id>`.
_CONVERTER = re.compile(r"(?<=<)[^<>]*:")


class BrowserApp:
    """Builds the Quart app on first use, because importing Quart takes a quarter of a node's start-up."""

    def __init__(
        self, node: object, runtime: Runtime, endpoints: Sequence[Endpoint], blueprints: Sequence[Blueprint]
    ) -> None:
        """`node` is only passed on to the views, and `endpoints` are the node's other routes."""
        self._node = node
        self._runtime = runtime
        self._endpoints = [endpoint for endpoint in endpoints if endpoint.pattern != FALLBACK]
        self._blueprints = blueprints

    async def load_quart_app(self) -> QuartApp:
        """Return `quart_app` without blocking the event loop on the import."""
        if self._runtime.preload_module and "quart_app" not in vars(self):
            await self._runtime.preload_module("feedmesh.transport.quart_app")
        return self.quart_app

    @cached_property
    def quart_app(self) -> QuartApp:
        """Raises `SettingsError` if a blueprint has a path of the node's own, which no request would reach."""
        blueprints = self._blueprints
        if not isinstance(blueprints, Sequence) or not all(isinstance(it, Blueprint) for it in blueprints):
            raise SettingsError(f"`blueprints` must be a list of `quart.Blueprint`, got {blueprints!r:.80}")
        app = QuartApp(
            [
                dashboard.build_blueprint(self._runtime.read_asset),
                openapi.build_blueprint(lambda: [*self._endpoints, *_iter_endpoints(app)]),
            ]
        )
        app.extensions["feedmesh"] = self._node
        own_views = set(app.view_functions)
        own_patterns = [endpoint.pattern for endpoint in (*self._endpoints, *_iter_endpoints(app))]
        for blueprint in blueprints:
            app.register_blueprint(blueprint)
        for rule in app.url_map.iter_rules():
            if rule.endpoint not in own_views and any(matches_pattern(p, rule.rule) for p in own_patterns):
                raise SettingsError(
                    f"the node already serves {rule.rule}, the path of the view `{rule.endpoint}`: "
                    "change the path, or give the blueprint a `url_prefix`"
                )
        return app


def _iter_endpoints(app: QuartApp) -> Iterator[Endpoint]:
    """Describe each route of `app` for the OpenAPI document."""
    for rule in app.url_map.iter_rules():
        view: Any = app.view_functions[rule.endpoint]
        for method in (
            [WEBSOCKET] if rule.websocket else sorted((rule.methods or set()) - {"HEAD", "OPTIONS"})
        ):
            response = _RESPONSE_TYPES.get(rule.endpoint)
            yield Endpoint(
                method, _CONVERTER.sub("", rule.rule), view, get_required_access(view), response=response
            )


_RESPONSE_TYPES: dict[str, object] = {
    "feedmesh_dashboard.get_page": "text/html",
    "feedmesh_dashboard.get_file": tuple(dashboard.CONTENT_TYPES.values()),
    "feedmesh_openapi.get_document": dict[str, Any],
}


@ENDPOINTS.register(FALLBACK, FALLBACK, Access.OPEN, response=None)
async def serve_browser_request(
    request: Request, app: BrowserApp, node: NodeState, access: AccessControl
) -> Response | Upgrade:
    """Pass the request to the Quart app, if the caller has the permission that its view requires."""
    quart_app = await app.load_quart_app()
    return await quart_app.serve_request(
        request,
        lambda view: access.check_request(request, get_required_access(view)),
        scheme="https" if node.url.startswith("https:") else "http",
    )
