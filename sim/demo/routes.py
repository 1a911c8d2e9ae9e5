"""The demo's own server. It is separate from the nodes, so the page works while one is stopped or downgraded.

/<node>/           that node's dashboard, with the controls added
/<node>/...        the routes that a dashboard calls, proxied to the node
/controls          GET returns the state of the mesh; POST applies an action
/controls/compare  POST starts the comparison of two outages
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec
import quart
import trio
from quart.typing import ResponseReturnValue

from feedmesh.actors.client.messages import SOCKET_PATH, SUBPROTOCOL
from feedmesh.actors.events.decoding import MAX_REQUEST_VALUES, decode_json
from feedmesh.actors.host.assets import read_asset
from feedmesh.actors.server.access import is_cross_origin, is_local_caller, is_navigation
from feedmesh.actors.server.endpoint import HttpError, JsonBody
from feedmesh.actors.server.routes import dashboard
from feedmesh.actors.settings import Settings
from feedmesh.sim.demo.comparison import OutageComparison
from feedmesh.sim.demo.mesh import REQUEST_TIMEOUT_S, Action, DemoMesh
from feedmesh.transport import (
    FALLBACK,
    WEBSOCKET,
    MessageStream,
    Request,
    Response,
    Route,
    TransportError,
    Upgrade,
)
from feedmesh.transport.quart_app import QuartApp
from feedmesh.transport.routing import make_error_response

DemoHandler = Callable[[DemoMesh, Request], Awaitable[Response | Upgrade]]

_AUDIT_COUNTS_PATH = "/api/events/counts"
_PROXIED_PATHS = {
    "GET": (
        *("/caller", "/health", "/mesh/followers", "/events/search", "/events/names", "/consumers"),
        *("/runs", "/traces", "/user-tasks", _AUDIT_COUNTS_PATH),
    ),
    "POST": (
        *("/mesh/announce", "/runs/<id>/cancel", "/tasks/<id>/cancel"),
        *("/user-tasks/<id>/submit", "/user-tasks/<id>/cancel"),
    ),
}
_CONTROLS_HEAD_HTML = b"""\
<meta name="api-key-added">
<link rel="stylesheet" href="web/common/topology.css">
<link rel="stylesheet" href="web/demo/controls.css">
<script type="module" src="web/demo/controls.js"></script>
</head>"""


class ControlRequest(JsonBody, frozen=True):
    action: Action
    node: str


def build_routes(mesh: DemoMesh) -> list[Route]:
    app = QuartApp([_build_blueprint(mesh)])
    table: list[tuple[str, str, DemoHandler]] = [
        (FALLBACK, FALLBACK, lambda _, request: app.serve_request(request)),
        *(
            (method, f"/<node>{path}", _proxy_request)
            for method, paths in _PROXIED_PATHS.items()
            for path in paths
        ),
        (WEBSOCKET, f"/<node>{SOCKET_PATH}", _proxy_websocket),
    ]
    return [
        Route(method, pattern, partial(_handle_request, mesh, handler)) for method, pattern, handler in table
    ]


async def _handle_request(mesh: DemoMesh, handler: DemoHandler, request: Request) -> Response | Upgrade:
    if is_cross_origin(request) and not is_navigation(request):
        return make_error_response(403, "pages from another origin may not call the demo")
    if not is_local_caller(request, Settings()):
        return make_error_response(403, "the demo accepts only requests from its own user and machine")
    try:
        return await handler(mesh, request)
    except HttpError as error:
        return make_error_response(error.status, str(error))


def _build_blueprint(mesh: DemoMesh) -> quart.Blueprint:
    blueprint = quart.Blueprint("demo", __name__)
    comparison = OutageComparison(mesh)

    @blueprint.get("/")
    async def redirect_to_first_node() -> ResponseReturnValue:
        return quart.redirect(f"/{next(iter(mesh.setups))}/")

    @blueprint.get("/controls")
    async def get_mesh_view() -> ResponseReturnValue:
        view = {**msgspec.structs.asdict(await mesh.build_view()), "comparison": comparison.view}
        return msgspec.json.encode(view), {"content-type": "application/json"}

    @blueprint.post("/controls")
    async def apply_control_action() -> ResponseReturnValue:
        try:
            control = decode_json(await quart.request.body, ControlRequest, MAX_REQUEST_VALUES)
        except ValueError as error:
            raise HttpError(400, str(error)) from None
        if comparison.is_running:
            raise HttpError(409, "the comparison is still running")
        await mesh.apply_action(control.action, _validate_node_name(mesh, control.node))
        return await get_mesh_view()

    @blueprint.post("/controls/compare")
    async def start_comparison() -> ResponseReturnValue:
        comparison.start()
        return await get_mesh_view()

    @blueprint.get("/<node>/")  # The page's own paths are relative, so Quart redirects to the slash.
    async def get_dashboard(node: str) -> ResponseReturnValue:
        _validate_node_name(mesh, node)
        page = read_asset(dashboard.PAGE)
        return dashboard.make_file_response(
            dashboard.PAGE, page and page.replace(b"</head>", _CONTROLS_HEAD_HTML)
        )

    @blueprint.get("/<node>/web/<any(common, dashboard, demo):directory>/<name>")
    async def get_asset(node: str, directory: str, name: str) -> ResponseReturnValue:
        return dashboard.make_file_response(name, read_asset(f"{directory}/{name}"))

    return blueprint


async def _proxy_request(mesh: DemoMesh, request: Request) -> Response:
    node = _require_dashboard_node(mesh, request)
    path = request.path.removeprefix(f"/{node}")
    body = msgspec.Raw(await request.read_body()) if request.method == "POST" else None
    try:
        peer = mesh.make_client(node, api_key=path == _AUDIT_COUNTS_PATH)
        status, response_body = await peer.fetch(path, request.query, body, timeout_s=REQUEST_TIMEOUT_S)
    except TransportError as error:
        raise HttpError(502, f"request to {node} failed: {error}") from None
    if path == "/health":
        response_body = _replace_peer_urls(mesh, response_body)
    return Response(status, {"content-type": "application/json"}, response_body)


def _replace_peer_urls(mesh: DemoMesh, health_json: bytes) -> bytes:
    """Show each peer's own URL. The node knows only that of a fault-injecting relay, which needs a token."""
    health = msgspec.json.decode(health_json)
    for peer in health.get("mesh", ()):
        peer["peerUrl"] = mesh.get_direct_url(peer["peer"])
    return msgspec.json.encode(health)


async def _proxy_websocket(mesh: DemoMesh, request: Request) -> Upgrade:
    peer = mesh.make_client(_require_dashboard_node(mesh, request))

    async def handle_websocket(page: MessageStream) -> None:
        with suppress(TransportError):
            url = peer.build_url(SOCKET_PATH, request.query)
            async with peer.client.open_socket(url, peer.headers) as node, trio.open_nursery() as nursery:
                nursery.start_soon(_copy_messages, node, page, nursery.cancel_scope)
                nursery.start_soon(_copy_messages, page, node, nursery.cancel_scope)

    return Upgrade(handle_websocket, SUBPROTOCOL)


async def _copy_messages(source: MessageStream, sink: MessageStream, cancel_scope: trio.CancelScope) -> None:
    with suppress(TransportError):
        while True:
            await sink.send(await source.receive())
    cancel_scope.cancel()


def _validate_node_name(mesh: DemoMesh, node: str) -> str:
    if node not in mesh.setups:
        raise HttpError(404, f"unknown node {node!r}; the demo's nodes are {', '.join(mesh.setups)}")
    return node


def _require_dashboard_node(mesh: DemoMesh, request: Request) -> str:
    node = _validate_node_name(mesh, request.params["node"])
    if reason := mesh.find_no_dashboard_reason(node):
        raise HttpError(502, reason)
    return node
