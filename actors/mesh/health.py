"""Probing a peer's agent card, which lists the peer's agents. The feed does not depend on the probe."""

from collections.abc import Callable
from typing import Any, Literal

import trio
from msgspec import Struct

from feedmesh.actors.events.bus import Bus
from feedmesh.actors.events.decoding import decode_json
from feedmesh.actors.events.payloads import PeerChanged
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.settings import Settings
from feedmesh.actors.wakeup import Wakeup
from feedmesh.transport import TransportError

CARD_PATH = "/.well-known/agent-card.json"

# Enough for 1,000 agents. The node keeps each peer's card, and its decoded values.
MAX_CARD_BYTES = 1024 * 1024
_MAX_CARD_VALUES = 20_000

# Fewer consecutive failures than this are treated as transient.
LOST_AFTER_FAILURES = 3


class Skill(Struct, frozen=True):
    """One agent."""

    id: str
    name: str | None = None
    description: str | None = None
    tags: tuple[str, ...] = ()


class Card(Struct, frozen=True):
    """The part of an agent card that a peer needs."""

    name: str
    skills: tuple[Skill, ...] = ()
    channels: tuple[Any, ...] = ()


class HealthProbe:
    """Tracks one peer's health and agent card, and emits `PeerChanged` when its health or agents change."""

    def __init__(self, peer: str, bus: Bus, runtime: Runtime, settings: Callable[[], Settings]) -> None:
        self.peer = peer
        self.healthy = False
        self.card: Card | None = None  # from the last successful probe
        self.last_check: float | None = None
        self._failure_count = 0
        self._card_cache: tuple[bytes, Card | None] = b"", None  # avoids decoding an unchanged body
        self._probe_requested = Wakeup()
        self._bus = bus
        self._runtime = runtime
        self._settings = settings

    @property
    def agent_ids(self) -> tuple[str, ...]:
        return tuple(skill.id for skill in self.card.skills) if self.card else ()

    async def run(self, peer_client: PeerClient) -> None:
        while True:
            self._probe_requested.clear()
            await self.probe_peer(peer_client)
            await self._probe_requested.wait()

    def request_probe(self) -> None:
        self._probe_requested.set()

    def request_probe_if_failing(self) -> None:
        """Probe now, not at the next interval, if the last probe failed. Called when the feed opens."""
        if self._failure_count:
            self.request_probe()

    async def probe_peer(self, peer_client: PeerClient) -> None:
        card = await self._fetch_card(peer_client)
        self.last_check = self._runtime.now()
        if card is None:
            self._failure_count += 1
            if self.healthy and self._failure_count >= LOST_AFTER_FAILURES:
                self.healthy = False
                self._emit_change("lost")
            return
        agents_before = set(self.agent_ids)
        self.card, self._failure_count = card, 0
        if not self.healthy:
            self.healthy = True
            self._emit_change("recovered")
        elif set(self.agent_ids) != agents_before:
            self._emit_change("skills-changed")

    async def _fetch_card(self, peer_client: PeerClient) -> Card | None:
        with trio.move_on_after(self._settings().mesh.health_check.timeout_s):
            try:
                status, body = await peer_client.read_response(CARD_PATH, max_bytes=MAX_CARD_BYTES)
                if status == 200 and body != self._card_cache[0]:
                    self._card_cache = body, decode_json(body, Card, _MAX_CARD_VALUES)
                return self._card_cache[1] if status == 200 else None
            except TransportError, ValueError:
                return None
        return None

    def _emit_change(self, delta: Literal["recovered", "lost", "skills-changed"]) -> None:
        self._bus.emit_internal(
            PeerChanged(self.peer, self.healthy, delta, self.agent_ids if self.healthy else None)
        )
