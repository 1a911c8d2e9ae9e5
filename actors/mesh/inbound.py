"""Tracks the nodes that follow this one, so that a link that works in only one direction can be reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote

from feedmesh.actors.events.envelope import MAX_ID_CHARS
from feedmesh.actors.mesh.peer_client import NODE_HEADER
from feedmesh.transport import Request


@dataclass(frozen=True, slots=True, eq=False)
class InboundFeed:
    """One open stream of a follower."""

    node: str | None  # as the follower reports it, so it grants nothing; AgentX reports none
    address: str


class InboundFeeds:
    """The open streams that ask for `origin=local`, as every follower does, oldest first."""

    def __init__(self) -> None:
        self._feeds: dict[InboundFeed, None] = {}

    def __iter__(self) -> Iterator[InboundFeed]:
        return iter(self._feeds)

    @contextmanager
    def track_stream(self, request: Request) -> Iterator[None]:
        node = unquote(request.headers.get(NODE_HEADER, ""))[:MAX_ID_CHARS]
        feed = InboundFeed(node or None, request.remote_address)
        if request.query.get("origin") == "local":
            self._feeds[feed] = None
        try:
            yield
        finally:
            self._feeds.pop(feed, None)

    def find_follow_state(self, node: str) -> bool | None:
        """Return whether `node` follows this node, or `None` if it may be a follower that reports no name."""
        names = {feed.node for feed in self._feeds}
        return True if node in names else None if None in names else False
