"""Resolves the `peer` of a request that the node passes on."""

from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.server.endpoint import HttpError


def get_peer_client(peers: PeerManager, peer: str) -> PeerClient:
    """Return the client of `peer`, or raise a 400 `HttpError` if it is not configured."""
    if peer not in peers.clients:
        raise HttpError(
            400, f"unknown peer {peer}; the configured peers are: {', '.join(peers.clients) or 'none'}"
        )
    return peers.clients[peer]
