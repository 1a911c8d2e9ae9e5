"""Generates the nodes of a fuzzed scenario."""

from collections.abc import Sequence
from typing import Any

from feedmesh.sim.fuzz.generator import DrawIndex, draw_choice
from feedmesh.sim.scenario import NodeSpec, Scenario
from feedmesh.sim.scenario.node_limits import NodeLimits
from feedmesh.sim.scenario.steps import Latency, Version
from feedmesh.sim.scenario.types import FEEDMESH

NODE_NAMES = ("a", "b", "c", "d")
VERSIONS: tuple[Version, ...] = (FEEDMESH, "agentx-0.55", "agentx-0.54", "agentx-0.50")
# agentx-0.55 has extra weight, because its two-step catch-up has the most failure modes.
_PEER_VERSIONS: tuple[Version, ...] = (*VERSIONS, "agentx-0.55", "agentx-0.55")
# Small rings are cheap to overflow. The other sizes exceed one or both of AgentX's two catch-up limits.
RING_SIZES = (5, 1, 2, 3, 5, 8, 8, 12, 20, 20, 20, 101, 101, 1000)
_LATENCIES = (Scenario.latency, Scenario.latency, Latency(0.02, 0.2), Latency(0.001, 0.001))
# With the lower limits, small bursts are split into pages and writes, and indexed in several steps.
_LIMITS: tuple[dict[str, int], ...] = (
    {},
    {"page_events": 3, "index_step_events": 2},
    {"page_events": 8, "send_bytes": 1500},
)
# The flood in traffic.py exceeds this, and no other burst does.
_BACKLOG_LIMIT_BYTES = 1024 * 1024
# The defaults evict nothing in a run. The other limits evict by size, and by age.
_HISTORIES: tuple[bool | dict[str, str], ...] = (
    True,
    True,
    True,
    True,
    {"maxSize": "8KiB"},
    {"retention": "40s"},
)
_CONSUMERS: tuple[dict[str, Any], ...] = ({}, {}, {"takes": 0.02}, {"kind": "announce"})

AGENTS = ("coder", "tester")
SLOW_AGENT = "deployer"
DIGEST_AGENT = "reporter"
DEPLOY_WORKFLOW = "deploy"
_SCRIPTS: tuple[dict[str, Any], ...] = ({}, {"steps": 3}, {"takes": "20s", "steps": 2}, {"fails": True})
_TOPICS = (["announce"], ["task:completed"], ["agent"], ["status", "announce"], ["*"])
_CONDITIONS: tuple[dict[str, Any], ...] = (
    *[{}] * 6,
    {"match": "NOTE"},
    {"data": {"status": "ok"}},
    {"agents": [AGENTS[0]]},
)
_RESTRICTED_TOKENS = [
    {"name": "viewer", "token": "viewer-token", "permissions": ["read"]},
    {"name": "worker", "token": "worker-token", "permissions": ["publish", "execute"]},
]


def draw_mesh(draw: DrawIndex, subject: Version, traffic: Sequence[str], *, mixed: bool) -> Scenario:
    """Draw a scenario with nodes but no steps.

    The first node runs `subject`, and so do the others unless `mixed` is true. Agents and workflows are added
    only if `traffic` needs them.
    """
    names = NODE_NAMES[: draw_choice(draw, (2, 2, 2, 2, 3, 3, 3, 3, 3, 4))]
    has_history = draw_choice(draw, (False, True))
    nodes = {}
    for name in names:
        version = draw_choice(draw, (subject, *_PEER_VERSIONS)) if mixed and name != names[0] else subject
        others = tuple(other for other in names if other != name)
        peers = (
            draw_choice(draw, (None, None, None, None, others[:1], others[1:])) if name != names[0] else None
        )
        settings: dict[str, Any] = {"events": {"ringSize": draw_choice(draw, RING_SIZES)}}
        # Such a mesh may also have a node with no history, as during an upgrade.
        if has_history and (name == names[0] or draw_choice(draw, (True,) * 5 + (False,))):
            settings["events"]["history"] = draw_choice(draw, _HISTORIES)
            if draw_choice(draw, (False, True)):
                settings["consumers"] = {"counter": draw_choice(draw, _CONSUMERS)}
        if not {"send", "message", "run", "remind", "pull", "wake", "handoff"}.isdisjoint(traffic):
            settings["agents"] = {agent: _draw_agent(draw, names, traffic) for agent in AGENTS}
        if "digest" in traffic:
            digest = _draw_selection(draw, _TOPICS[::-1], names) | {"delivery": "digest"}
            settings.setdefault("agents", {})[DIGEST_AGENT] = {"builtin": "echo", "subscriptions": [digest]}
        if "run" in traffic:
            settings["workflows"] = _draw_workflows(draw, others if peers is None else peers)
        if "unauthenticated_request" in traffic and version == FEEDMESH:
            settings["auth"] = {"tokens": _RESTRICTED_TOKENS}
        if "handoff" in traffic:
            # With one slot, a second task is still queued when its cancellation or its deadline arrives.
            settings["agents"][SLOW_AGENT] = {"takes": "8s", "maxConcurrent": 1}
            deploy = _draw_deploy_workflow(draw, others if peers is None else peers)
            settings.setdefault("workflows", {})[DEPLOY_WORKFLOW] = deploy
        nodes[name] = NodeSpec(version, peers, settings)
    # With `judge=None`, every node is checked while it runs feedmesh.
    judge = None if subject == FEEDMESH else tuple(n for n, spec in nodes.items() if spec.version == subject)
    has_large_ring = any(spec.settings["events"]["ringSize"] > 101 for spec in nodes.values())
    limits = NodeLimits(
        backlog_bytes=_BACKLOG_LIMIT_BYTES if "reader" in traffic else None,
        **({} if has_large_ring else draw_choice(draw, _LIMITS)),
    )
    latency = draw_choice(draw, _LATENCIES)
    return Scenario(name="Fuzzed", nodes=nodes, latency=latency, split=True, limits=limits, judge=judge)


def _draw_agent(draw: DrawIndex, names: Sequence[str], traffic: Sequence[str]) -> dict[str, Any]:
    subscriptions: list[dict[str, Any]] = []
    if "pull" in traffic:
        subscriptions.append(_draw_selection(draw, _TOPICS[::-1], names))
    if "wake" in traffic:
        wake = {"delivery": "wake", "maxPerHour": draw_choice(draw, (1, 2, 4))}
        subscriptions.append(_draw_selection(draw, _TOPICS, names) | wake)
    return draw_choice(draw, _SCRIPTS) | ({"subscriptions": subscriptions} if subscriptions else {})


def _draw_selection(draw: DrawIndex, topics: Sequence[list[str]], names: Sequence[str]) -> dict[str, Any]:
    """Draw the fields of a subscription that select its events."""
    nodes = draw_choice(draw, ([], [], list(names), ["*"], list(names[1:2])))
    return (
        {"kinds": draw_choice(draw, topics)}
        | ({"nodes": nodes} if nodes else {})
        | draw_choice(draw, _CONDITIONS)
    )


def _draw_deploy_workflow(draw: DrawIndex, peers: Sequence[str]) -> dict[str, Any]:
    task = {"agent": SLOW_AGENT, "message": "Deploy it"}
    target = draw_choice(draw, (*({"peer": peer} for peer in peers), {}))
    return {
        "steps": [
            task | target | draw_choice(draw, ({}, {"timeout": "5s"}, {"timeout": "1m"})),
            {"waitFor": "go"},
        ]
    }


def _draw_workflows(draw: DrawIndex, peers: Sequence[str]) -> dict[str, Any]:
    task = {"agent": AGENTS[0], "message": "Build it"}
    options: list[dict[str, Any]] = [
        task,
        {"sleep": "10s"},
        {"waitFor": "go"},
        {"waitFor": "go", "timeout": "30s"},
        {"emit": "go"},
        task | {"timeout": "10s"},
        {"sleep": "10s", "if": "unset"},
        *(task | {"peer": peer} for peer in peers),
    ]
    return {
        "release": {"steps": [draw_choice(draw, options) for _ in range(draw_choice(draw, (1, 2, 3)))]},
        "review": {"steps": [{"userTask": "Sign off"}, draw_choice(draw, options)]},
    }
