"""The legacy stream: this node's events of the six `KINDS`, with kind-specific fields and no envelope."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import parse_names
from feedmesh.actors.events.payloads import Payload, TaskStep
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.readers import Page
from feedmesh.actors.server.endpoint import encode_sse_frame

KINDS = ("run", "task", "signal", "mesh", "channel", "status")

FILTERS = {
    "type": "Only these types, separated by commas. On the legacy stream: only these kinds.",
    "workflow": "Legacy stream: no run or task events of other workflows.",
    "run": "Legacy stream: no run or task events of other runs.",
    "actor": "Legacy stream: only the user tasks assigned to or submitted by this person.",
    "channel": "Legacy stream: only this channel's events.",
}


@dataclass(frozen=True, slots=True)
class LegacySseEncoder:
    """Encodes pages as legacy SSE frames, keeping only those that match the request's query filters."""

    node: NodeState
    peers: PeerManager
    kinds: frozenset[str]
    workflow: str | None
    run: str | None
    actor: str | None
    channel: str | None

    @classmethod
    def from_query(cls, node: NodeState, peers: PeerManager, query: Mapping[str, str]) -> Self:
        get = query.get
        return cls(
            node,
            peers,
            parse_names(get("type", "")),
            get("workflow"),
            get("run"),
            get("actor"),
            get("channel"),
        )

    def __call__(self, page: Page) -> bytes:
        if page.opening:
            mesh = [{"peer": peer, "healthy": health.healthy} for peer, health in self.peers.health.items()]
            agents = len(self.node.settings.agents)
            return encode_sse_frame(
                "status", {"node": self.node.name, "agents": agents, "active": [], "mesh": mesh}
            )
        if not page.batch:
            return b": ping\n\n"
        frames = (
            _build_legacy_frame(envelope, page.payloads.get(envelope.id)) for envelope in page.batch.envelopes
        )
        return b"".join(
            encode_sse_frame(*frame) for frame in frames if frame and self._matches_filters(*frame)
        )

    def _matches_filters(self, kind: str, fields: Mapping[str, Any]) -> bool:
        is_run_event = kind in ("run", "task")
        actors = (*fields.get("assignedTo", ()), fields.get("submittedBy"))
        return (
            (not self.kinds or kind in self.kinds)
            and not (self.workflow and is_run_event and fields.get("workflowId") != self.workflow)
            and not (self.run and is_run_event and fields.get("runId") != self.run)
            and (not self.actor or (kind == "task" and self.actor in actors))
            and (not self.channel or (kind == "channel" and fields.get("channel") == self.channel))
        )


def _build_legacy_frame(envelope: Envelope, payload: Payload | None) -> tuple[str, dict[str, Any]] | None:
    """Return the frame's event name and data, or `None` if the legacy stream omits this event."""
    kind = envelope.kind
    common = {
        "id": envelope.id,
        "at": envelope.at,
        "kind": kind,
        "rootId": envelope.root_id,
        "node": envelope.node,
    }
    if isinstance(payload, TaskStep):
        step = {
            "kind": "task:step",
            "taskId": payload.task_id,
            "agentId": payload.agent_id,
            "name": payload.name,
        }
        # AgentX sends these fields as JSON text inside `message`, but documents them as top-level fields.
        # Clients may expect either, so send both.
        message = msgspec.json.encode(step | {"at": envelope.at}).decode()
        return "task", common | step | {"time": envelope.at, "message": message}
    if payload is None:  # An externally published event has only its envelope.
        return (
            (kind, common | {"type": envelope.type, "message": envelope.summary}) if kind in KINDS else None
        )
    return (kind, common | msgspec.to_builtins(payload)) if payload.topic in KINDS else None
