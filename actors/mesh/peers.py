"""Keeps a follower and a health probe running for each configured peer, across settings reloads."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio

from feedmesh.actors.events.bus import Bus, Delivery
from feedmesh.actors.events.payloads import PeerChanged
from feedmesh.actors.mesh.base_follower import BaseFollower, FollowerContext
from feedmesh.actors.mesh.health import HealthProbe
from feedmesh.actors.mesh.inbound import InboundFeeds
from feedmesh.actors.mesh.peer_client import PeerClient, build_peer_client
from feedmesh.actors.mesh.position_store import PositionStore
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.settings import Settings
from feedmesh.actors.store.store import Store
from feedmesh.actors.ticker import Ticker

# Other followers can fill the bus's inbox again before a cancelled one has ended. That is rare.
_UNBLOCK_INTERVAL_S = 1


class _Task(NamedTuple):
    peer_client: PeerClient
    scope: trio.CancelScope
    ended: trio.Event


class PeerManager:
    """Owns the client, follower and health probe of each peer, and starts and stops their tasks."""

    def __init__(
        self,
        bus: Bus,
        deliveries: trio.MemorySendChannel[Delivery],
        store: Store,
        runtime: Runtime,
        settings: Callable[[], Settings],
        create_follower: Callable[[str, FollowerContext], BaseFollower],
    ) -> None:
        # Keyed by peer name. They contain only the currently configured peers.
        self.clients: dict[str, PeerClient] = {}
        self.followers: dict[str, BaseFollower] = {}
        self.health: dict[str, HealthProbe] = {}
        self.inbound_feeds = InboundFeeds()  # of any node, configured or not
        self.position_store = PositionStore(
            store, bus, runtime, has_history=settings().events.history_limits is not None
        )
        self._context = FollowerContext(
            bus, deliveries, self.position_store, runtime, settings, self.followers, self._handle_feed_opened
        )
        self._runtime = runtime
        self._create_follower = create_follower
        self._probe_ticker = Ticker(lambda: settings().mesh.health_check.interval_s, runtime.sleep)
        self._all_followers: dict[str, BaseFollower] = {}
        self._tasks: dict[BaseFollower | HealthProbe, _Task] = {}

    async def load(self) -> None:
        await self.position_store.load()
        self._update_peer_list()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._update_tasks()
            task_status.started()
            self._nursery.start_soon(self.position_store.run)
            await self._probe_ticker.run(self._probe_all_peers)

    def _probe_all_peers(self) -> None:
        for health in self.health.values():
            health.request_probe()

    async def apply_settings(self) -> None:
        previous_peers = list(self.clients)
        self._update_peer_list()
        await self._update_tasks()
        self._probe_ticker.apply_settings()
        changes = [
            *(PeerChanged(peer, False, "removed") for peer in previous_peers if peer not in self.clients),
            *(PeerChanged(peer, False, "added") for peer in self.clients if peer not in previous_peers),
        ]
        for change in changes:
            self._runtime.log(f"peer {change.peer} {change.delta}")
        if changes:
            # In the followers' channel, `removed` follows the peer's last events with no wait for the disk.
            self._context.bus.unblock_senders()
            await self._context.deliveries.send(changes)

    def is_listed_name(self, node: str) -> bool:
        """Return whether the settings give the name `node` to a peer, and no other peer publishes under it."""
        listed_names = self._get_listed_names()
        return node in listed_names.values() and not any(
            self._find_published_name(peer) == node != name for peer, name in listed_names.items()
        )

    def _get_listed_names(self) -> dict[str, str]:
        return {peer.name: peer.node or peer.name for peer in self._context.settings().mesh.peers}

    def _find_published_name(self, peer: str) -> str | None:
        position = self.position_store.find_position(peer)
        return position.node if position else None

    def _handle_feed_opened(self, peer: str) -> None:
        name = self._find_published_name(peer)
        if name is not None and name != self._get_listed_names().get(peer, name):
            self._runtime.log(
                f"peer {peer} publishes as {name}, so its events wake no agent; "
                "to allow that name, set `node` in its entry of `mesh.peers`"
            )
        if peer in self.health:
            self.health[peer].request_probe_if_failing()

    def _update_peer_list(self) -> None:
        context, settings = self._context, self._context.settings()
        self.clients = {
            p.name: build_peer_client(p, settings, self._runtime.client, self._runtime.budgets.peer_responses)
            for p in settings.mesh.peers
        }
        self.followers.clear()
        for peer in self.clients:
            if peer not in self._all_followers:
                self._all_followers[peer] = self._create_follower(peer, context)
            self.followers[peer] = self._all_followers[peer]
        self.health = {
            peer: self.health.get(peer) or HealthProbe(peer, context.bus, self._runtime, context.settings)
            for peer in self.clients
        }

    async def _update_tasks(self) -> None:
        mesh = self._context.settings().mesh
        required: dict[BaseFollower | HealthProbe, PeerClient] = {}
        if mesh.enabled:
            required |= {health: self.clients[peer] for peer, health in self.health.items()}
        if mesh.enabled and mesh.feed.enabled:
            required |= {follower: self.clients[peer] for peer, follower in self.followers.items()}
        # A changed URL or token restarts the task. The old one ends first, since they share their state.
        stale = [
            self._tasks.pop(actor)
            for actor, task in list(self._tasks.items())
            if required.get(actor) != task.peer_client
        ]
        for task in stale:
            task.scope.cancel()
        for task in stale:
            # A follower's send to the bus cannot be cancelled, since its position has already advanced.
            while not task.ended.is_set():
                self._context.bus.unblock_senders()
                with trio.move_on_after(_UNBLOCK_INTERVAL_S):
                    await task.ended.wait()
        for actor, peer_client in required.items():
            if actor not in self._tasks:
                self._tasks[actor] = _Task(peer_client, trio.CancelScope(), trio.Event())
                self._nursery.start_soon(_run_task, actor.run, self._tasks[actor])


async def _run_task(run: Callable[[PeerClient], Awaitable[None]], task: _Task) -> None:
    try:
        with task.scope:
            await run(task.peer_client)
    finally:
        task.ended.set()
