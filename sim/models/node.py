"""Builds a node from the components of a given AgentX version."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

import msgspec
import trio

from feedmesh.actors.mesh.base_follower import BaseFollower, FollowerContext
from feedmesh.actors.node import Node, NodeFactories
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.settings import Settings
from feedmesh.actors.store.audit.log import AuditLog
from feedmesh.actors.work.task import Agent
from feedmesh.sim.models.bus import AgentXBus, RootlessBus
from feedmesh.sim.models.follower import AgentXFollower, DedupCache, NullFollower
from feedmesh.sim.models.ring import SharedRing
from feedmesh.sim.models.routes import build_endpoints
from feedmesh.transport import ClientResponse, MessageStream, TransportClient


class _VersionModel:
    """The components and features of one AgentX version."""

    def __init__(self, *, has_roots: bool, has_recent: bool, has_feed: bool) -> None:
        self.has_feed = has_feed
        self.bus = AgentXBus if has_roots else RootlessBus
        self.endpoints = build_endpoints(has_roots=has_roots, has_recent=has_recent, has_feed=has_feed)
        self.omitted_fields = ("via",) if has_roots else ("via", "rootId", "parentEventId")


_MODELS = {
    "agentx-0.50": _VersionModel(has_roots=False, has_recent=False, has_feed=False),
    "agentx-0.54": _VersionModel(has_roots=True, has_recent=True, has_feed=False),
    "agentx-0.55": _VersionModel(has_roots=True, has_recent=True, has_feed=True),
}


def create_node(
    version: str,
    settings: Settings,
    runtime: Runtime,
    agents: Mapping[str, Agent] | None = None,
    factories: NodeFactories | None = None,
) -> Node:
    """Create a node of `version`. `factories` applies only when `version` is "feedmesh"."""
    if version == "feedmesh":
        return Node(settings, runtime, agents, factories)
    model = _MODELS[version]
    settings = _disable_history(settings)
    dedup_cache = DedupCache()

    def create_follower(peer: str, context: FollowerContext) -> BaseFollower:
        if not model.has_feed:
            return NullFollower(peer, context)
        return AgentXFollower(peer, context, lambda: node.peers.health[peer], dedup_cache)

    async def read_settings() -> Settings:
        return _disable_history(await runtime.read_settings())

    node = Node(
        settings,
        replace(
            runtime,
            client=_FieldOmittingClient(runtime.client, model.omitted_fields),
            read_settings=read_settings,
        ),
        agents,
        NodeFactories(
            bus=model.bus,
            ring=SharedRing,
            audit=NullAuditLog,
            follower=create_follower,
            endpoints=model.endpoints,
        ),
    )
    return node


def _disable_history(settings: Settings) -> Settings:
    """AgentX keeps its events only in memory."""
    return msgspec.structs.replace(settings, events=msgspec.structs.replace(settings.events, history=False))


class NullAuditLog(AuditLog):
    """An audit log that does nothing, because AgentX has none."""

    def __init__(self, *_: object) -> None:
        pass

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        task_status.started()

    def apply_settings(self) -> None:
        pass

    def record_error(self, cause: object) -> None:
        pass

    async def flush_records(self) -> bool:
        return True


@dataclass(frozen=True)
class _FieldOmittingClient:
    """Removes `omitted_fields`, which the modelled version lacks, from the body of a forwarded task."""

    client: TransportClient
    omitted_fields: tuple[str, ...]

    def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> AbstractAsyncContextManager[ClientResponse]:
        if body:
            fields = msgspec.json.decode(body)
            body = msgspec.json.encode(
                {name: fields[name] for name in fields if name not in self.omitted_fields}
            )
        return self.client.request(method, url, headers, body)

    def open_socket(self, url: str, headers: Mapping[str, str]) -> AbstractAsyncContextManager[MessageStream]:
        return self.client.open_socket(url, headers)
