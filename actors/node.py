"""A node: the actors, wired together.

    publishers ──(outbox)──┐             ┌─> subscribers (wakes, embedding code)
    announcer ───(outbox)──┼─> bus ══> ring ══> HTTP server's readers ──> peers' followers
    followers ═════════════┘   └─> history (commits each batch first)

Each double line is a bounded memory channel, as is the announcer's input. `_Channels` opens them all. An actor
alone changes its state, but any task may read it.

All actors run in one nursery, so an exception in any of them stops the node and propagates to the caller.
A node never keeps serving requests with a crashed actor.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import trio
from msgspec.structs import replace
lazy from quart import Blueprint

from feedmesh.actors.consumers.consumer import Consumer
from feedmesh.actors.consumers.registry import ConsumerRegistry
from feedmesh.actors.events import lineage
from feedmesh.actors.events.bus import Bus, Delivery, OutboxBatch
from feedmesh.actors.events.filters import Filter, Names
from feedmesh.actors.events.public_bus import PublicBus
from feedmesh.actors.history import History
from feedmesh.actors.history.event_search import EventSearch
from feedmesh.actors.history.names import NameIndex
from feedmesh.actors.mesh.announcer import Announcer, AnnounceRequest
from feedmesh.actors.mesh.base_follower import BaseFollower, FollowerContext
from feedmesh.actors.mesh.follower import Follower
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.readers import ReaderRegistry
from feedmesh.actors.ring import Broadcast, Resize, Ring
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.server.access import AccessControl
from feedmesh.actors.server.browser_app import BrowserApp
from feedmesh.actors.server.dependencies import Dependencies
from feedmesh.actors.server.endpoint import Endpoint
from feedmesh.actors.server.publish_throttle import PublishThrottle
from feedmesh.actors.server.route_table import ENDPOINTS, Middleware
from feedmesh.actors.server.routes.mesh import Reloader
from feedmesh.actors.settings import AgentSettings, Settings, SettingsError
from feedmesh.actors.store.audit.log import AuditLog
from feedmesh.actors.store.store import Store
from feedmesh.actors.ticker import Ticker
from feedmesh.actors.work.services import WorkServices
from feedmesh.actors.work.task import Agent
from feedmesh.transport import Route

# The time limit for a shutdown to end tasks and commit their results, even if the store hangs. Up to
# `DRAIN_TIMEOUT_S` of it is spent waiting for readers to receive their last events.
STOP_TIMEOUT_S = 1.3
DRAIN_TIMEOUT_S = 0.2
# Before that, the time limit for saving changed cursors, without which the next boot repeats events. The sum
# is below the 10 s after which `docker stop` kills a process.
CURSOR_SAVE_TIMEOUT_S = 8

type App = Callable[[Node], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class NodeFactories:
    """The components that can be replaced to build another kind of node, such as a model of AgentX."""

    bus: Callable[[str, Runtime, trio.MemorySendChannel[Delivery]], Bus] = Bus
    ring: Callable[[str, str, int], Ring] = Ring
    audit: Callable[[Store, Bus, Runtime, Callable[[], Settings]], AuditLog] = AuditLog
    follower: Callable[[str, FollowerContext], BaseFollower] = Follower
    endpoints: Sequence[Endpoint] = ENDPOINTS


class _Channels:
    """The channels between the actors. An actor closes its ends when it stops."""

    def __init__(self) -> None:
        # A follower waits for its events to be dispatched before it reads more, so few followers ever block.
        self.to_bus, self.bus_inbox = trio.open_memory_channel[Delivery](64)
        self.to_announcer, self.announcer_inbox = trio.open_memory_channel[AnnounceRequest](64)
        # The others have no buffer: while a receiver is busy, the bus's next batch grows instead.
        self.to_ring, self.ring_inbox = trio.open_memory_channel[OutboxBatch | Resize](0)
        self.to_readers, self.readers_inbox = trio.open_memory_channel[Broadcast](0)


class Node:
    """One node of the mesh: creates the actors, runs them, reloads their settings and shuts them down."""

    def __init__(
        self,
        settings: Settings,
        runtime: Runtime,
        agents: Mapping[str, Agent] | None = None,
        factories: NodeFactories | None = None,
        blueprints: Sequence[Blueprint] = (),
    ) -> None:
        """With no `blueprints`, the Quart app is built only when a request needs it."""
        self._starts_browser_app = bool(blueprints)
        self._agent_functions = {} if agents is None else agents
        self.name = settings.node.name
        self.state = NodeState(self.name, self._add_function_agents(settings))
        self.runtime = runtime
        self.app_state: dict[Any, Any] = {}  # for the user's app; in memory only
        self.factories = factories or NodeFactories()
        # Shielded, so that the core tasks can dispatch the last events and commit the last writes.
        self._core_scope = trio.CancelScope(shield=True)
        self._heartbeat_ticker = Ticker(lambda: self.settings.mesh.feed.heartbeat_s, runtime.sleep)
        self._reload_lock = trio.StrictFIFOLock()

        def get_settings() -> Settings:
            return self.state.settings

        boot = runtime.new_id()[-12:]
        self._channels = channels = _Channels()
        self._bus = self.factories.bus(self.name, runtime, channels.to_bus)
        self.bus = PublicBus(self._bus)
        self.ring = self.factories.ring(self.name, boot, settings.events.ring_size)
        self.ring.use_budget(runtime.budgets.ring)
        self.store = Store(runtime.database, runtime.log)
        self.announcer = Announcer(self._bus, get_settings, channels.to_announcer)
        self.peers = PeerManager(
            self._bus, channels.to_bus, self.store, runtime, get_settings, self.factories.follower
        )
        self.history = History(
            self._bus, self.ring, self.store, runtime, get_settings, self.peers.position_store
        )
        self.readers = ReaderRegistry(self.ring, self.history, runtime.budgets.streams)
        self.consumers = ConsumerRegistry(self.history, self.store, runtime)
        self.audit = self.factories.audit(self.store, self._bus, runtime, get_settings)
        self.services = WorkServices(
            self._bus, self.history, self.store, self.peers, runtime, get_settings, self._agent_functions
        )
        self.access = AccessControl(self.state, self.services.task_tokens, self.readers.recheck_access)
        self._browser_app = BrowserApp(self, runtime, self.factories.endpoints, blueprints)

    def build_routes(self, endpoints: Sequence[Endpoint]) -> list[Route]:
        """Bind `endpoints` to this node. A handler can request any of the objects below by its class."""
        services = self.services
        dependencies = Dependencies(
            *(self.state, self.runtime, self.access, self._bus, self.ring, self.readers, self.announcer),
            *(self.peers, self.store, self.audit, PublishThrottle(self.store), Reloader(self.reload)),
            *(services, services.agents, services.dispatch, services.workflows, services.reminders),
            *(self.history, self.consumers, self._browser_app),
            EventSearch(self.ring, self.history, self.store),
            NameIndex(self.ring, self.history, self.store),
        )
        return Middleware(self.state, self.access, self.history, self.audit, dependencies).build_routes(
            endpoints
        )

    @property
    def settings(self) -> Settings:
        return self.state.settings

    @property
    def app_settings(self) -> dict[str, Any]:
        """A copy of the `app` section of the current settings."""
        return deepcopy(self.settings.app)

    @property
    def url(self) -> str:
        return self.state.url

    @property
    def surroundings(self) -> Runtime:
        """The node's `Runtime`, as apps access it: `node.surroundings.now()` is simulated in a simulation."""
        return self.runtime

    def open_consumer(
        self,
        name: str,
        *,
        kind: Names = (),
        type: Names = (),  # noqa: A002 (matches the envelope's field name)
        skip: Names = (),
        agent: str | None = None,
        node: str | None = None,
        root: str | None = None,
        cursor: str = "start",
    ) -> Consumer:
        """Return the consumer `name`, for `async with`. `cursor` applies only if the consumer is new."""
        event_filter = Filter.from_options(kind, type, skip, agent, node, root)
        return Consumer(self.consumers, name, event_filter, cursor)

    async def run(
        self, app: App | None = None, *, task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Report the URL once the node accepts requests, then run. Cancellation causes a clean shutdown."""
        self.state.started_at = trio.current_time()
        await self.store.migrate()
        with lineage.use_lineage(None):
            async with trio.open_nursery() as nursery:
                try:
                    core = await nursery.start(self._run_core)
                    await self._run_producers(core, app, task_status)
                finally:
                    await self._shut_down()

    async def _run_core(self, *, task_status: trio.TaskStatus[trio.Nursery]) -> None:
        channels = self._channels
        with self._core_scope:
            async with trio.open_nursery() as core:
                commit_batch = self.history.writer.commit_batch if self.history.is_enabled else None
                core.start_soon(self._bus.run, channels.bus_inbox, channels.to_ring.clone(), commit_batch)
                core.start_soon(
                    self.ring.run,
                    channels.ring_inbox,
                    self._bus.dispatch_batch,
                    self.readers.has_live_readers,
                    channels.to_readers,
                )
                core.start_soon(self.readers.run, channels.readers_inbox)
                core.start_soon(self.store.run)
                core.start_soon(self.announcer.run, channels.announcer_inbox)
                task_status.started(core)

    async def _run_producers(
        self, core: trio.Nursery, app: App | None, task_status: trio.TaskStatus[str]
    ) -> None:
        await self.history.start(core, self.settings.events.ring_size)
        await core.start(self.audit.run)
        async with trio.open_nursery() as producers:
            try:
                await self.peers.load()
                await self.consumers.load_records()
                await self.services.load_state(producers)
                if self._starts_browser_app:
                    await producers.start(self._browser_app.quart_app.run_lifespan)
                # Bind the port first, so that a node that cannot listen has started no work.
                self.state.url = await core.start(
                    self.runtime.server.serve, self.build_routes(self.factories.endpoints)
                )
                self.services.start_services(self.url)
                if app:
                    await producers.start(self._run_app, app)
                await producers.start(self._run_peers)
                task_status.started(self.url)
                await self._heartbeat_ticker.run(self.readers.send_heartbeats)
            finally:
                self._begin_shutdown()

    async def _run_app(self, app: App, task_status: trio.TaskStatus[None]) -> None:
        """`started` does not yield, so `app` reaches its first `await` before any follower is started."""
        task_status.started()
        await app(self)

    async def _run_peers(self, task_status: trio.TaskStatus[None]) -> None:
        """Save the cursors as soon as the followers end, so that the other producers' writes cannot delay it."""
        try:
            await self.peers.run(task_status=task_status)
        finally:
            self._begin_shutdown()
            with trio.move_on_at(self._core_scope.deadline, shield=True):
                await self.peers.position_store.save_positions()
            self._core_scope.deadline = trio.current_time() + STOP_TIMEOUT_S

    def _begin_shutdown(self) -> None:
        if not self.state.stopping:
            self.state.stopping = True
            has_unsaved_cursors = self.peers.position_store.has_unsaved_positions
            timeout_s = CURSOR_SAVE_TIMEOUT_S if has_unsaved_cursors else STOP_TIMEOUT_S
            self._core_scope.deadline = trio.current_time() + timeout_s

    async def _shut_down(self) -> None:
        self._begin_shutdown()
        self.consumers.stop_consumers()
        with trio.move_on_at(self._core_scope.deadline, shield=True):
            await self._bus.flush()
            await self.services.finish_shutdown()
            await self.audit.flush_records()
            await self._bus.flush()
            await self.history.finish_boot()
            with trio.move_on_after(DRAIN_TIMEOUT_S):
                while self.readers.backlog_bytes:  # noqa: ASYNC110 (a trio.Event would slow every send)
                    await trio.sleep(DRAIN_TIMEOUT_S / 20)
        self._core_scope.cancel()

    async def reload(self) -> list[str]:
        """Re-read and apply the config file. Return the changed settings that require a restart.

        Raises `SettingsError`, with nothing changed, if the file is invalid.
        """
        async with self._reload_lock:
            try:
                new_settings = self._add_function_agents(await self.runtime.read_settings())
            except SettingsError as error:
                self.runtime.log(f"reload rejected, keeping the current settings: {error}")
                self.audit.record_error("a reload was refused")
                raise
            old_settings = self.settings
            node_settings = replace(old_settings.node, default_agent=new_settings.node.default_agent)
            needs_restart = []
            if node_settings != new_settings.node:
                needs_restart.append("node")
            if new_settings.mesh.ca != old_settings.mesh.ca:
                needs_restart.append("mesh.ca")
            if self.history.is_enabled != bool(new_settings.events.history_limits):
                needs_restart.append("events.history")
                events = replace(new_settings.events, history=old_settings.events.history)
                new_settings = replace(new_settings, events=events)
            self.state.settings = replace(
                new_settings, node=node_settings, mesh=replace(new_settings.mesh, ca=old_settings.mesh.ca)
            )
            self.readers.recheck_access()
            self.history.retention.request_check()
            self._heartbeat_ticker.apply_settings()
            # Shielded, so that a caller that disconnects cannot leave the reload partially applied.
            with lineage.use_lineage(None), trio.CancelScope(shield=True):
                self.services.apply_settings()
                self.audit.apply_settings()
                await self.peers.apply_settings()
                resize = Resize(new_settings.events.ring_size, applied=trio.Event())
                await self._channels.to_ring.send(resize)
                await resize.applied.wait()
            restart_note = (
                f"; changes to {' and '.join(needs_restart)} need a restart" if needs_restart else ""
            )
            self.runtime.log(f"settings reloaded{restart_note}")
            return needs_restart

    def _add_function_agents(self, settings: Settings) -> Settings:
        """Return `settings` with a default entry for each function agent that the config file omits."""
        unlisted = {
            agent_id: AgentSettings() for agent_id in self._agent_functions if agent_id not in settings.agents
        }
        return replace(settings, agents=settings.agents | unlisted)
