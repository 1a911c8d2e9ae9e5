"""Resolves a client's node URL, token and caller context from arguments, the environment and the config."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from feedmesh.actors.events.envelope import replace_lone_surrogates
from feedmesh.actors.settings import Settings, SettingsError
from feedmesh.actors.settings.url import find_url_error, replace_wildcard_host
lazy from feedmesh.actors.host.config import Config


@dataclass(frozen=True, slots=True)
class NodeAddress:
    url: str
    token: str | None = field(repr=False)
    ca: str | None


@dataclass(frozen=True, slots=True)
class CallerContext:
    """The ids that a node sets in its agents' environment, so that their events share the task's root id."""

    agent_id: str | None
    root_id: str | None
    parent_id: str | None


def get_caller_context() -> CallerContext:
    ids = (os.environ.get(f"FEEDMESH_{name}_ID", "") for name in ("AGENT", "ROOT", "PARENT"))
    return CallerContext(*(replace_lone_surrogates(id_) or None for id_ in ids))


def resolve_node_address(url: str | None, token: str | None, ca: str | None) -> NodeAddress:
    """Resolve each omitted argument from the environment, the working directory's config, or the defaults.

    The sources are tried in that order. The config's tokens are used only for the URLs that it names.
    Raises `SettingsError`.
    """
    url = url or os.environ.get("FEEDMESH_URL")
    token = token or os.environ.get("MESH_TOKEN")
    ca = ca or os.environ.get("FEEDMESH_CA")
    if not url or not token or (url.startswith("https") and not ca):
        settings = load_local_settings(required=not url)
        url = _normalize_url(url or _get_node_url(settings))
        token, ca = token or _find_configured_token(settings, url), ca or settings.mesh.ca
    return NodeAddress(_normalize_url(url), token or None, ca or None)


def is_configured_node(settings: Settings, url: str) -> bool:
    """Return whether `url` is the address at which the node of `settings` listens."""
    return not settings.node.bind.endswith(":0") and _is_same_url(url, _get_node_url(settings))


def _find_configured_token(settings: Settings, url: str) -> str | None:
    """Return the token for the node or peer at `url`. A URL that `settings` does not name gets none."""
    if is_configured_node(settings, url):
        return settings.auth.token
    peer = next((peer for peer in settings.mesh.peers if _is_same_url(url, peer.url)), None)
    return (peer.token or settings.auth.token) if peer else None


def _is_same_url(first_url: str, second_url: str) -> bool:
    """Compare base URLs, ignoring a default port and a trailing slash. `localhost` equals its addresses."""

    def expand_url(url: str) -> set[tuple[object, ...]]:
        parts = urlsplit(replace_wildcard_host(url))
        port = parts.port or (443 if parts.scheme == "https" else 80)
        hosts = ("127.0.0.1", "::1") if parts.hostname == "localhost" else (parts.hostname,)
        return {(parts.scheme, host, port, parts.path.rstrip("/")) for host in hosts}

    return bool(expand_url(first_url) & expand_url(second_url))


def load_local_settings(*, required: bool) -> Settings:
    """Load the working directory's config. If it is invalid, raise if `required`, else use the defaults."""
    try:
        return Config().load()
    except SettingsError:
        if required:
            raise
        return Settings()


def _get_node_url(settings: Settings) -> str:
    if settings.node.bind.endswith(":0"):
        raise SettingsError("node.bind has port 0, so the node's URL is unknown: use --node or FEEDMESH_URL")
    return replace_wildcard_host(f"{'https' if settings.node.tls else 'http'}://{settings.node.bind}")


def _normalize_url(url: str) -> str:
    url = url.strip()
    url = url if "://" in url else f"http://{url}"
    if error_message := find_url_error(url):
        raise SettingsError(f"invalid node URL: {error_message}")
    return url.rstrip("/")
