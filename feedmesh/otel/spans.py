"""Derives the spans of one root from its events, with no I/O.

A span is identified by the id of the event that starts it, so exporting it again gives the same ids. It has
names, ids and statuses from envelopes, and never a summary or an application's `data`.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from feedmesh.actors.events.envelope import Envelope

SpanType = Literal["run", "approval", "forward", "task"]

_STARTS: Mapping[tuple[str, str], SpanType] = {
    ("run", "created"): "run",
    ("task", "created"): "approval",
    ("mesh", "forward"): "forward",
    ("agent", "task:started"): "task",
}
# The status that each ending event gives to the span with the same `node` and `ref`.
_END_STATUSES = {
    ("run", "completed"): "ok",
    ("run", "failed"): "error",
    ("run", "canceled"): "canceled",
    ("task", "submitted"): "ok",
    ("task", "canceled"): "canceled",
}
# No event ends a forward. It ends with its task on the peer, or with one of these events of its run.
_STEP_END_STATUSES = {"ok": "ok", "failed": "error", "timeout": "timeout", "canceled": "canceled"}
_TASK_STATUSES = ("ok", "error", "timeout", "canceled")
UNKNOWN_STATUS = "unknown"  # the span's end has not been seen

# Links are shortened as events arrive, so only events that arrive before their parents form a chain. The
# limit ends a cycle of parent ids.
_MAX_LINK_HOPS = 100


class Span(NamedTuple):
    type: SpanType
    start: Envelope
    parent_id: str | None  # the id of the event that starts the parent span
    ended_at: str
    status: str


class _End(NamedTuple):
    at: str
    status: str


def affects_spans(event: Envelope) -> bool:
    """Return whether `event` may start or end a span."""
    return event.kind in ("run", "task") or event.type in ("forward", "task:started", "task:completed")


class RootSpans:
    """Pairs the events of one root into spans. Events of different nodes may arrive in any order."""

    def __init__(self) -> None:
        # For each event, its nearest ancestor that starts a span or has not arrived, or `None`.
        self._links: dict[str, str | None] = {}
        self._start_ids: set[str] = set()
        self._starts_by_ref: dict[tuple[str, str, str | None], Envelope] = {}
        self._open_starts: dict[str, Envelope] = {}
        self._open_forwards_by_parent: dict[str | None, list[Envelope]] = {}
        self._ends_by_parent: dict[str | None, _End] = {}  # for a forward that arrives after its task
        self._latest_at = ""

    @property
    def event_count(self) -> int:
        return len(self._links)

    def has_context(self, event: Envelope) -> bool:
        """Return whether the earlier events that the spans of `event` depend on have been added."""
        ancestor_id = self._find_ancestor(event.parent_id)
        is_start_missing = _get_end_status(event) and _get_ref_key(event) not in self._starts_by_ref
        return not is_start_missing and (ancestor_id is None or ancestor_id in self._start_ids)

    def add_event(self, event: Envelope) -> list[Span]:
        """Return the spans that `event` ends."""
        if event.id in self._links:
            return []
        self._latest_at = max(self._latest_at, event.at)
        start = self._starts_by_ref.get(_get_ref_key(event)) if event.ref else None
        if span_type := _STARTS.get((event.kind, event.type)):
            return self._start_span(event, span_type)
        # What a task's `task:completed` causes is a child of that task, though the event itself is not.
        self._links[event.id] = start.id if start else self._find_ancestor(event.parent_id)
        spans = []
        if start and event.kind == "run" and (status := _STEP_END_STATUSES.get(event.type)):
            for forward in self._open_forwards_by_parent.pop(start.id, ()):
                spans += self._end_span(forward.id, _End(event.at, status))
        if start and (status := _get_end_status(event)):
            spans += self._end_span(start.id, _End(event.at, status))
        return spans

    def end_open_spans(self) -> list[Span]:
        """End the open spans at the root's latest event, with `UNKNOWN_STATUS`."""
        end = _End(self._latest_at, UNKNOWN_STATUS)
        return [span for start_id in list(self._open_starts) for span in self._end_span(start_id, end)]

    def find_parent(self, start: Envelope) -> str | None:
        """Return the id of the event that starts the parent span. One that has not arrived is assumed to."""
        parent_id = self._find_ancestor(start.parent_id)
        return None if parent_id == start.id else parent_id

    def _start_span(self, event: Envelope, span_type: SpanType) -> list[Span]:
        self._links[event.id] = self._find_ancestor(event.parent_id)
        self._start_ids.add(event.id)
        self._open_starts[event.id] = event
        if span_type != "forward":
            self._starts_by_ref[_get_ref_key(event)] = event
            return []
        self._open_forwards_by_parent.setdefault(event.parent_id, []).append(event)
        end = self._ends_by_parent.get(event.id)
        return self._end_span(event.id, end) if end else []

    def _end_span(self, start_id: str, end: _End) -> list[Span]:
        """End the span if it is open, and then each forward that was waiting for it."""
        spans = []
        start = self._open_starts.pop(start_id, None)
        while start:
            span_type = _STARTS[start.kind, start.type]
            spans.append(Span(span_type, start, self.find_parent(start), max(start.at, end.at), end.status))
            if span_type not in ("task", "forward"):
                break
            self._ends_by_parent[start.parent_id] = end
            parent = self._open_starts.get(start.parent_id or "")
            start = self._open_starts.pop(parent.id) if parent and parent.type == "forward" else None
        return spans

    def _find_ancestor(self, event_id: str | None) -> str | None:
        for _ in range(_MAX_LINK_HOPS):
            if event_id is None or event_id in self._start_ids or event_id not in self._links:
                return event_id
            event_id = self._links[event_id]
        return None


def _get_ref_key(event: Envelope) -> tuple[str, str, str | None]:
    return event.node, event.kind, event.ref


def _get_end_status(event: Envelope) -> str | None:
    if (event.kind, event.type) != ("agent", "task:completed"):
        return _END_STATUSES.get((event.kind, event.type))
    status = (event.data or {}).get("status")
    if status in _TASK_STATUSES:
        return str(status)
    return "error" if event.summary.startswith("failed") else "ok"  # AgentX sends no `data`
