"""The audit event types, with agent-swarm's field names and enum values."""

from typing import Annotated, Literal, get_args

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

# The store encodes each value as its index in its `Literal`, so add new values only at the end.
Category = Literal["tool", "skill", "session", "api", "task", "workflow", "system"]
Source = Literal["worker", "api", "hook", "scheduler", "cli"]
Status = Literal["ok", "error", "timeout", "skipped"]
EventName = Literal[
    "tool.start",
    "tool.end",
    "skill.invoke",
    "skill.complete",
    "session.start",
    "session.end",
    "session.resume",
    "session.cost",
    "api.request",
    "api.error",
    "task.poll",
    "task.assign",
    "task.timeout",
    "workflow.step.start",
    "workflow.step.end",
    "workflow.run.start",
    "workflow.run.end",
    "system.boot",
    "system.migration",
    "system.error",
    "script.global_upsert",
    "schedule.deleted",
    "system.profile_sync_rejected",
    "system.profile_sync_reconciled",
]

ENUMS: dict[str, tuple[str, ...]] = {
    "event": get_args(EventName),
    "category": get_args(Category),
    "source": get_args(Source),
    "status": get_args(Status),
}


class Entry(Struct, kw_only=True, gc=False, rename="camel"):
    """An audit event as submitted, without an id or a timestamp."""

    category: Category
    event: EventName
    status: Status = "ok"
    source: Source
    agent_id: str | UnsetType = UNSET
    task_id: str | UnsetType = UNSET
    session_id: str | UnsetType = UNSET
    parent_event_id: str | UnsetType = UNSET
    numeric_value: int | float | UnsetType = UNSET
    duration_ms: int | Annotated[float, Meta(multiple_of=1)] | UnsetType = UNSET
    # Kept as raw JSON, since re-encoding would round its numbers. msgspec does not allow `Raw` in a union.
    data: Annotated[Raw, Meta(extra_json_schema={"type": "object"})] = UNSET  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.data and memoryview(self.data)[0] != ord("{"):
            raise ValueError("Expected `object` for field `data`")
        if type(self.duration_ms) is float:
            self.duration_ms = int(self.duration_ms)


class AuditEvent(Entry, kw_only=True):
    """A stored audit event, as the API returns it."""

    id: str
    created_at: str


class _Data(Struct, gc=False):
    field: Raw = Raw()


_decode_data = msgspec.json.Decoder(_Data).decode


def get_data_field(data: Raw) -> str:
    """Return `data.field` if it is a string, else "". The `dataField` filter compares this value."""
    field = _decode_data(data).field
    return msgspec.json.decode(field, type=str) if field and memoryview(field)[0] == ord('"') else ""
