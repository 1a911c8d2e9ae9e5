"""What a node needs from any follower. It has no protocol logic, so the AgentX models build on it too."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import trio

from feedmesh.actors.events.bus import Bus, Delivery
from feedmesh.actors.feed import GapReason, LinkState
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.actors.mesh.position_store import PositionStore
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.settings import Settings


@dataclass(frozen=True, slots=True)
class FollowerContext:
    """What the followers of one node share."""

    bus: Bus
    deliveries: trio.MemorySendChannel[Delivery]  # to the bus
    position_store: PositionStore
    runtime: Runtime
    settings: Callable[[], Settings]
    followers: Mapping[str, BaseFollower]  # of the currently configured peers
    on_opened: Callable[[str], None]  # called with the peer's name


class BaseFollower(ABC):
    """The status of one peer's feed, for `/mesh`, the metrics and the other followers."""

    def __init__(self, peer: str, context: FollowerContext) -> None:
        self.peer = peer
        self.link_state = LinkState.OFF
        self.reason: str | None = None  # why the feed is not up
        self.last_received_at: float | None = None
        self.last_event_at: float | None = None
        self.attempt_count = 0
        self.event_count = 0
        self.malformed_count = 0
        self.gap_counts: Counter[GapReason] = Counter()
        position = context.position_store.find_position(peer)
        self.node_name = position.node if position else None  # the name that the peer last gave itself
        self.owns_name = position is not None
        self._context = context
        self._last_log_line = ""

    @abstractmethod
    async def run(self, peer_client: PeerClient) -> None:
        """Follow the peer until cancelled."""

    def _log_change(self, line: str) -> None:
        if line != self._last_log_line:
            self._last_log_line = line
            self._context.runtime.log(f"peer {self.peer} {line}")
