"""Rules for the routes that describe a node and its peers."""

from typing import Any, Literal

from feedmesh.sim.conformance.rules.schemas import Schema
from feedmesh.sim.conformance.target import NotCheckedError, RuleViolationError, TargetNode

AGENT_CARD_PATH = "/.well-known/agent-card.json"


class _WithId(Schema):
    id: str


class _Skill(_WithId):
    name: str
    description: str
    tags: list[str]


class _Capabilities(Schema):
    streaming: bool
    push_notifications: bool
    state_transition_history: bool


class _Card(Schema):
    name: str
    description: str
    url: str
    version: str
    capabilities: _Capabilities
    skills: list[_Skill]
    default_input_modes: list[str]
    default_output_modes: list[str]


class _NodeIdentity(_WithId):
    name: str


class _Health(Schema):
    status: Literal["ok"]
    node: _NodeIdentity
    uptime: float
    agents: list[_WithId]
    crons: list[Any]


class _Peer(Schema):
    peer: str
    peer_url: str
    healthy: bool
    skills: list[Any]


class _Listing(Schema):
    agents: list[_WithId] = []
    skills: list[_WithId] = []


async def check_agent_card(target: TargetNode) -> None:
    """The agent card, which peers probe, has the node's name, its capabilities and a skill per agent."""
    (await target.get(AGENT_CARD_PATH)).parse_body(_Card)


async def check_health(target: TargetNode) -> None:
    """`/health` returns `status`, `node`, `uptime`, `agents` and `crons`."""
    (await target.get("/health")).require_offered().parse_body(_Health)


async def check_mesh_list(target: TargetNode) -> None:
    """`/mesh` returns a JSON array of peers, each with its URL, health and skills."""
    (await target.get("/mesh")).require_offered().parse_body(list[_Peer])


async def fetch_listed_agents(target: TargetNode) -> list[str]:
    """Return the agent ids from the agent card, which accept tasks, and then those from `/health`."""
    agent_ids = []
    for path in (AGENT_CARD_PATH, "/health"):
        try:
            listing = (await target.get(path)).parse_body(_Listing)
        except RuleViolationError, NotCheckedError:
            continue  # another rule reports this failure
        agent_ids += [agent.id for agent in (*listing.skills, *listing.agents)]
    return list(dict.fromkeys(agent_ids))


async def select_agents(target: TargetNode) -> list[str]:
    """Return the agent ids in order of preference: `target.agent` first if it is set, or else `echo`."""
    agent_ids = await target.run_once(fetch_listed_agents)
    preferred = [target.agent] if target.agent else ["echo"] if "echo" in agent_ids else []
    if not (agents := list(dict.fromkeys([*preferred, *agent_ids]))):
        raise NotCheckedError("the node has no agent")
    return agents
