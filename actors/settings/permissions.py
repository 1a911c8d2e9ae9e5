"""Derives from the settings which tokens a node accepts, and the permissions of each."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from feedmesh.actors.settings.types import Permission, Settings

ALL_PERMISSIONS: frozenset[Permission] = frozenset(get_args(Permission))
# The default for a peer's own token, and the permissions of a running task: enough to delegate work.
WORKER_PERMISSIONS: frozenset[Permission] = frozenset({"read", "publish", "execute"})
# The protocol allows these to the node's own machine without a token.
_DEFAULT_LOCAL_PERMISSIONS: frozenset[Permission] = frozenset({"read", "publish"})


class TokenGrant(NamedTuple):
    token: str
    name: str | None  # of the `auth.tokens` entry or the peer; `None` for `auth.token`
    permissions: frozenset[Permission]


def iter_token_grants(settings: Settings) -> Iterator[TokenGrant]:
    """Yield every configured token. If a token is listed more than once, its first grant applies."""
    if settings.auth.token:
        yield TokenGrant(settings.auth.token, None, ALL_PERMISSIONS)
    for entry in settings.auth.tokens:
        yield TokenGrant(entry.token, entry.name, frozenset(entry.permissions))
    for peer in settings.mesh.peers:
        if peer.token:
            permissions = WORKER_PERMISSIONS if peer.permissions is None else frozenset(peer.permissions)
            yield TokenGrant(peer.token, peer.name, permissions)


def has_token(settings: Settings) -> bool:
    return any(iter_token_grants(settings))


def get_local_permissions(settings: Settings) -> frozenset[Permission]:
    """Return the permissions of a local caller that sends no valid token."""
    if not settings.auth.trust_loopback:
        return frozenset()
    if settings.auth.local_permissions is not None:
        return frozenset(settings.auth.local_permissions)
    return _DEFAULT_LOCAL_PERMISSIONS if has_token(settings) else ALL_PERMISSIONS
