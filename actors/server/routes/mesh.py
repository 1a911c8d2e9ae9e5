"""Routes for node, peer and caller status, the agent card, announcements and settings reload."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

import trio
from msgspec import Struct, field

from feedmesh.actors import VERSION
from feedmesh.actors.events.timestamps import format_timestamp, seconds_to_ms
from feedmesh.actors.feed import LinkState
from feedmesh.actors.history import History
from feedmesh.actors.mesh.announcer import Announcer
from feedmesh.actors.mesh.health import CARD_PATH, Card, Skill
from feedmesh.actors.mesh.inbound import InboundFeed
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.responses import Announced
from feedmesh.actors.ring import Ring
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.server.access import Access, AccessControl
from feedmesh.actors.server.endpoint import (
    EndpointList,
    JsonBody,
    LineageBody,
    convert_error,
    make_json_response,
)
from feedmesh.actors.settings import SettingsError
from feedmesh.actors.settings.permissions import has_token
from feedmesh.actors.store.store import Store
from feedmesh.actors.work.agents import AgentPool
from feedmesh.transport import Request, Response

ENDPOINTS = EndpointList()


class Reloader(NamedTuple):
    reload: Callable[[], Awaitable[list[str]]]  # `Node.reload`


class Announcement(LineageBody, frozen=True, kw_only=True):
    text: str
    by: str | None = None


class FeedView(Struct, frozen=True, rename="camel"):
    state: LinkState
    reason: str | None
    last_received_at: str | None = field(name="lastHeard")  # of the last event or heartbeat
    last_event: str | None
    last_gap: str | None  # the time of the newest `feed:gap` about this peer


class PeerView(Struct, frozen=True, rename="camel"):
    peer: str
    peer_url: str
    healthy: bool
    skills: tuple[Skill, ...]
    channels: tuple[Any, ...]
    node: str | None  # the name on the peer's agent card
    last_check: str | None
    feed: FeedView
    is_following: bool | None  # whether it follows this node; `None` if a follower with no name may be it


class FollowerList(Struct, frozen=True):
    followers: list[InboundFeed]


class HealthView(JsonBody, frozen=True):
    status: Literal["ok", "degraded"]
    node: dict[str, str]
    uptime: float
    agents: list[dict[str, str]]
    crons: list[Any]  # always empty; AgentX's CLI needs it
    mesh: list[PeerView]  # empty for unauthenticated clients
    error: str | None = None  # why the node is degraded
    time: str | None = None  # by the node's clock; only for authenticated clients


class CallerView(JsonBody, frozen=True):
    permissions: list[str]
    has_valid_token: bool
    node_has_token: bool  # if not, only local callers have permissions
    name: str | None = None  # of the caller's token


@ENDPOINTS.register("POST", "/mesh/announce", Access.PUBLISH)
async def post_announcement(
    request: Request, body: Announcement, announcer: Announcer, history: History
) -> Announced:
    """Send a short note to the nodes that follow this one."""
    with convert_error(ValueError, 400), body.use_lineage():
        event = await announcer.announce(body.text, body.by)
    history.make_revocable([event])
    is_truncated = not event.summary.endswith(" ".join(body.text.split()))
    return Announced(ok=True, event=event, truncated=is_truncated)


@ENDPOINTS.register("GET", "/mesh", Access.READ)
async def list_peers(request: Request, peers: PeerManager, ring: Ring) -> list[PeerView]:
    """Each peer's health, agents and feed."""
    return _build_peer_views(peers, ring)


@ENDPOINTS.register("GET", "/mesh/followers", Access.READ)
async def list_followers(request: Request, peers: PeerManager) -> FollowerList:
    """The nodes that follow this one now, whether or not they are its peers."""
    return FollowerList(list(peers.inbound_feeds))


def _build_peer_views(peers: PeerManager, ring: Ring) -> list[PeerView]:
    views = []
    for peer, peer_client in peers.clients.items():
        health, follower = peers.health[peer], peers.followers[peer]
        card = health.card or Card("")
        feed = FeedView(
            follower.link_state,
            follower.reason,
            _format_optional_timestamp(follower.last_received_at),
            _format_optional_timestamp(follower.last_event_at),
            ring.last_gaps[peer][1].at if peer in ring.last_gaps else None,
        )
        last_check = _format_optional_timestamp(health.last_check)
        views.append(
            PeerView(
                peer,
                peer_client.url,
                health.healthy,
                card.skills,
                card.channels,
                card.name or None,
                last_check,
                feed,
                peers.inbound_feeds.find_follow_state(card.name or peer),
            )
        )
    return views


def _format_optional_timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else format_timestamp(seconds_to_ms(seconds))


@ENDPOINTS.register("GET", "/health", Access.OPEN, response=HealthView)
async def get_health(
    request: Request,
    node: NodeState,
    access: AccessControl,
    store: Store,
    peers: PeerManager,
    ring: Ring,
    agents: AgentPool,
    runtime: Runtime,
) -> Response:
    """The node's status and uptime. The response is 503 while the store fails or hangs."""
    failure = await store.find_failure()
    is_trusted = access.is_allowed(request, Access.READ)
    return make_json_response(
        HealthView(
            status="degraded" if failure else "ok",
            node={"id": (is_trusted and node.settings.node.id) or node.name, "name": node.name},
            uptime=trio.current_time() - node.started_at,
            agents=[
                _describe_agent(node, agents, agent_id) if is_trusted else {"id": agent_id}
                for agent_id in node.settings.agents
            ],
            crons=[],
            mesh=_build_peer_views(peers, ring) if is_trusted else [],
            error=failure and (f"the store failed: {failure}" if is_trusted else "the store failed"),
            time=format_timestamp(runtime.get_time_ms()) if is_trusted else None,
        ),
        503 if failure else 200,
    )


def _describe_agent(node: NodeState, agents: AgentPool, agent_id: str) -> dict[str, str]:
    """Return the fields that `agentx daemon status` prints."""
    agent = node.settings.agents[agent_id]
    other_tier = "function" if agents.accepts_tasks(agent_id) else "subscriber"
    return {
        "id": agent_id,
        "name": agent.name or agent_id,
        "tier": "command" if agent.command else "builtin" if agent.builtin else other_tier,
        "workspace": agent.workspace or "",
    }


@ENDPOINTS.register("GET", "/caller", Access.OPEN)
async def get_caller(request: Request, node: NodeState, access: AccessControl) -> CallerView:
    """The permissions of this request's sender."""
    caller = access.identify_caller(request)
    return CallerView(
        sorted(caller.permissions), caller.has_valid_token, has_token(node.settings), caller.name
    )


@ENDPOINTS.register("GET", CARD_PATH, Access.OPEN, response=Card)
async def get_agent_card(request: Request, node: NodeState, agents: AgentPool) -> Response:
    """The agent card: a skill for each agent that accepts tasks."""
    skills = [
        Skill(agent_id, agent.name or agent_id, agent.description, ())
        for agent_id, agent in node.settings.agents.items()
        if agents.accepts_tasks(agent_id)
    ]
    return make_json_response(
        {
            "name": node.name,
            "description": f"feedmesh node {node.name}",
            "url": node.url,
            "version": VERSION,
            "capabilities": {"streaming": True, "pushNotifications": False, "stateTransitionHistory": False},
            "skills": skills,
            "channels": [],
            "defaultInputModes": ["text"],
            "defaultOutputModes": ["text"],
        }
    )


@ENDPOINTS.register("POST", "/reload", Access.ADMIN)
async def reload_settings(request: Request, reloader: Reloader) -> dict[str, Any]:
    """Reload the config file. If it is invalid, the current settings stay in effect."""
    with convert_error(SettingsError, 400):
        return {"ok": True, "needsRestart": await reloader.reload()}
