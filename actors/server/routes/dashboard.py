"""The dashboard's page and static files. They contain no node data, so they need no authentication."""

from collections.abc import Callable

lazy from quart import Blueprint

from feedmesh.actors.server.access import require_permission
from feedmesh.actors.server.endpoint import HttpError
from feedmesh.actors.web import STRICT_POLICY

PAGE = "dashboard/index.html"
ASSET_DIRECTORIES = ("common", "dashboard")

CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "content-security-policy": (
        f"{STRICT_POLICY}; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # so that an upgrade never mixes old modules with new ones
}


FileResponse = tuple[bytes, dict[str, str]]  # the body and the headers


def make_file_response(name: str, content: bytes | None) -> FileResponse:
    content_type = CONTENT_TYPES.get(name.rpartition(".")[2])
    if content is None or content_type is None:
        raise HttpError(404, "no such file")
    return content, {"content-type": f"{content_type}; charset=utf-8", **_HEADERS}


def build_blueprint(read_asset: Callable[[str], bytes | None]) -> Blueprint:
    blueprint = Blueprint("feedmesh_dashboard", __name__)

    @blueprint.get("/")
    @require_permission("open")
    async def get_page() -> FileResponse:
        """The dashboard."""
        return make_file_response(PAGE, read_asset(PAGE))

    @blueprint.get("/web/<folder>/<name>")
    @require_permission("open")
    async def get_file(folder: str, name: str) -> FileResponse:
        """A script or a style sheet of the dashboard."""
        return make_file_response(
            name, read_asset(f"{folder}/{name}") if folder in ASSET_DIRECTORIES else None
        )

    return blueprint
