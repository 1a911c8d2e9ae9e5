"""The table of all endpoints, and the access checks and error handling that apply to every request."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from feedmesh.actors.history import History
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.server import browser_app
from feedmesh.actors.server.access import Access, AccessControl
from feedmesh.actors.server.dependencies import Dependencies
from feedmesh.actors.server.endpoint import Endpoint, HttpError, make_json_response
from feedmesh.actors.server.query import check_query
from feedmesh.actors.server.routes import (
    agents,
    audit,
    cancellation,
    consumers,
    events,
    history,
    listings,
    mesh,
    metrics,
    streams,
    tasks,
    websocket,
    workflows,
)
from feedmesh.actors.store.audit.log import AuditLog
from feedmesh.transport import WEBSOCKET, Request, Response, Route, Upgrade
from feedmesh.transport.routing import make_error_response

ENDPOINTS = tuple(
    endpoint
    for module in (
        events,
        history,
        consumers,
        streams,
        websocket,
        mesh,
        tasks,
        agents,
        workflows,
        listings,
        cancellation,
        audit,
        metrics,
        browser_app,
    )
    for endpoint in module.ENDPOINTS
)


@dataclass(frozen=True, slots=True)
class Middleware:
    """Wraps each handler in the checks and the error handling that all routes share."""

    node: NodeState
    access: AccessControl
    history: History
    audit_log: AuditLog
    dependencies: Dependencies

    def build_routes(self, endpoints: Sequence[Endpoint]) -> list[Route]:
        return [
            Route(endpoint.method, endpoint.pattern, partial(self._handle_request, endpoint))
            for endpoint in endpoints
        ]

    async def _handle_request(self, endpoint: Endpoint, request: Request) -> Response | Upgrade:
        required = endpoint.select_access(request) if endpoint.select_access else endpoint.access
        if denial := self.access.check_request(request, required):
            return denial
        if (encoding := request.headers.get("content-encoding", "")).lower() not in ("", "identity"):
            message = f"`Content-Encoding: {encoding:.40}` is not supported: send the body uncompressed"
            return make_error_response(415, message, **{"accept-encoding": "identity"})
        is_write, is_publish = request.method not in ("GET", WEBSOCKET), required is Access.PUBLISH
        block_count = self.history.writer.block_count
        try:
            if self.node.stopping:
                raise HttpError(503, "the node is stopping")
            if is_publish:
                self.history.check_writable()
            if request.query:
                check_query(request, endpoint)
            result = await self.dependencies.call_handler(endpoint.handler, request)
            response = (
                result
                if isinstance(result, (Response, Upgrade))
                else make_json_response(result, endpoint.status)
            )
        except HttpError as http_error:
            response = make_json_response({"error": str(http_error)}, http_error.status)
        except StoreError as error:
            response = self._report_store_error(error)
        if is_write:
            try:
                await self.history.confirm_events(block_count)  # So that the client can read its events.
            except StoreError as error:
                if is_publish and isinstance(response, Response) and response.status < 400:
                    return self._report_store_error(error)
        return response

    def _report_store_error(self, error: StoreError) -> Response:
        if not self.history.writer.is_blocked:  # Otherwise the records' events would fill the outbox.
            self.audit_log.record_error(f"the store failed: {error}")
        return make_json_response({"error": f"the store failed: {error}"}, 503)
