"""Access control for HTTP requests: who the caller is, which permissions it has, and the same-origin check."""

import hmac
from base64 import b64decode
from collections.abc import Callable
from enum import StrEnum, auto
from functools import lru_cache
from ipaddress import ip_address

from msgspec import Struct

from feedmesh.actors.node_state import NodeState
from feedmesh.actors.settings import Settings
from feedmesh.actors.settings.permissions import (
    WORKER_PERMISSIONS,
    get_local_permissions,
    has_token,
    iter_token_grants,
)
from feedmesh.actors.work.task_tokens import TaskTokens
from feedmesh.transport import Request, Response
from feedmesh.transport.routing import make_error_response

# A browser cannot set headers on a WebSocket, and URLs end up in logs. So it offers a subprotocol made of
# this prefix and its token in base64url.
TOKEN_PROTOCOL = "feedmesh.token."

# A header with one of these prefixes means that a local proxy is forwarding the request for another client.
_PROXY_HEADER_PREFIXES = ("forwarded", "via", "x-forwarded-", "x-real-ip")

_ACCESS_ATTRIBUTE = "feedmesh_access"


class Access(StrEnum):
    """What a route requires: one of the five permissions, the audit API key, or nothing."""

    READ = auto()
    PUBLISH = auto()
    EXECUTE = auto()
    APPROVE = auto()
    ADMIN = auto()
    EXECUTE_OR_APPROVE = "execute or approve"
    API_KEY = auto()  # required even from a local caller
    OPEN = auto()

    @property
    def permissions(self) -> list[str]:
        """The permissions of which a caller needs one."""
        return self.split(" or ")


def require_permission[View](permission: str) -> Callable[[View], View]:
    """Decorate a blueprint's view to require `permission` instead of `execute`. `"open"` requires none."""
    choices = [access.value for access in Access if access is not Access.API_KEY]
    if permission not in choices:
        raise ValueError(f"unknown permission {permission!r}; expected one of: {', '.join(choices)}")

    def set_permission(view: View) -> View:
        vars(view)[_ACCESS_ATTRIBUTE] = Access(permission)
        return view

    return set_permission


def get_required_access(view: object) -> Access:
    return getattr(view, _ACCESS_ATTRIBUTE, Access.EXECUTE)


class Caller(Struct, frozen=True):
    """The identity of a request's sender."""

    permissions: frozenset[str]
    has_valid_token: bool = False
    # The name of the `auth.tokens` entry or the peer whose token was sent, or `agent ID` for a task's token.
    name: str | None = None
    task_id: str | None = None  # for a task's token


class AccessControl:
    """Identifies callers and checks their permissions against the current settings and task tokens."""

    def __init__(
        self, node: NodeState, task_tokens: TaskTokens, on_token_expired: Callable[[], None]
    ) -> None:
        self._node = node
        self._task_tokens = task_tokens
        self._on_token_expired = on_token_expired

    def check_request(self, request: Request, access: Access) -> Response | None:
        """Return a 401 or 403 response if the caller lacks `access`, or else `None`."""
        if is_cross_origin(request) and not (access is Access.OPEN and is_navigation(request)):
            return make_error_response(403, "cross-origin requests are not allowed")
        if self.is_allowed(request, access):
            return None
        status, challenge = 401, 'Bearer realm="feedmesh"'
        if access is not Access.API_KEY and self.identify_caller(request).has_valid_token:
            status = 403
            challenge += f', error="insufficient_scope", scope="{access.permissions[0]}"'  # RFC 6750
        message = self.describe_denial(request, access)
        return make_error_response(status, message, **{"www-authenticate": challenge})

    def identify_caller(self, request: Request) -> Caller:
        """Return the caller. A valid token has exactly its own permissions, even in a local request."""
        settings = self._node.settings
        if token := _get_request_token(request):
            # Compare with every token, so that the timing does not reveal which one matched.
            grants = [g for g in iter_token_grants(settings) if hmac.compare_digest(token, g.token.encode())]
            if grants:
                return Caller(grants[0].permissions, True, grants[0].name)
            # A stream that was opened with a task's token is closed when the task ends.
            if owner := self._task_tokens.find_owner(token, self._on_token_expired):
                return Caller(WORKER_PERMISSIONS, True, f"agent {owner.agent_id}", owner.task_id)
        return Caller(get_local_permissions(settings) if is_local_caller(request, settings) else frozenset())

    def is_allowed(self, request: Request, access: Access) -> bool:
        if access is Access.API_KEY:
            key = self._node.settings.audit.api_key
            return key is not None and hmac.compare_digest(_get_request_token(request), key.encode())
        return access is Access.OPEN or not self.identify_caller(request).permissions.isdisjoint(
            access.permissions
        )

    def describe_denial(self, request: Request, access: Access) -> str:
        """Return an error message that names the missing permission and how to obtain it."""
        if access is Access.API_KEY:
            return "Unauthorized"  # agent-swarm's exact text
        caller = self.identify_caller(request)
        if caller.has_valid_token:
            return (
                f"the token of `{caller.name}` lacks the `{access}` permission: send a token that has it, "
                "such as the node's `auth.token`, or an entry of `auth.tokens` that lists it"
            )
        message = f"Unauthorized: this request needs the `{access}` permission: "
        if not has_token(self._node.settings):
            return message + "the node has no token, so set MESH_TOKEN or `auth.token` there, and send it"
        message += "send the mesh token as `Authorization: Bearer` (for the CLI: --token or MESH_TOKEN)"
        if caller.permissions:
            message += ", or list the permission in `auth.localPermissions`"
        return message + ("; the token that was sent is not valid" if _get_request_token(request) else "")


def is_cross_origin(request: Request) -> bool:
    """Return whether a browser sent `request` from a web page that this node did not serve."""
    # The browser sets `Sec-Fetch-Site`, so it is correct even behind a proxy that rewrites `Host`.
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site not in (None, "none"):  # `none` means that the user typed the URL
        return site != "same-origin"
    return (
        origin is not None and origin.partition("://")[2].lower() != request.headers.get("host", "?").lower()
    )


def is_navigation(request: Request) -> bool:
    """Return whether a browser is following a link. The linking page cannot read the response."""
    return request.method == "GET" and request.headers.get("sec-fetch-mode") == "navigate"


def is_local_caller(request: Request, settings: Settings) -> bool:
    """Return whether `request` is local. Only a node with no token accepts an unknown socket owner."""
    return _is_local_request(request) and (request.is_same_user or not has_token(settings))


def _is_local_request(request: Request) -> bool:
    """Return whether `request` came over loopback, with no sign of a proxy or of another user."""
    # Check `Host` too, to prevent DNS rebinding: a page's own host name could resolve to loopback.
    host = request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return (
        request.is_same_user is not False
        and _is_loopback(request.remote_address)
        and (name == "localhost" or _is_loopback(name))
        and not any(header.startswith(_PROXY_HEADER_PREFIXES) for header in request.headers)
    )


@lru_cache(maxsize=256)
def _is_loopback(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False


def _get_request_token(request: Request) -> bytes:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip().encode()
    for protocol in map(str.strip, request.headers.get("sec-websocket-protocol", "").split(",")):
        if protocol.startswith(TOKEN_PROTOCOL):
            try:
                return b64decode(protocol.removeprefix(TOKEN_PROTOCOL), b"-_", padded=False, ignorechars=b"=")
            except ValueError:
                break
    return b""
