"""The envelope: the common format of every event, on the bus and on the wire."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from feedmesh.actors.events.data import EventData, copy_data

# AgentX rejects an envelope whose fields exceed these lengths.
MAX_ID_CHARS = 200
MAX_KIND_CHARS = 40
MAX_TYPE_CHARS = 80
MAX_SUMMARY_CHARS = 280

_CONTROLS_AS_NUL = bytes(32) + bytes(range(32, 256))

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_CHARS)]
Kind = Annotated[str, Meta(min_length=1, max_length=MAX_KIND_CHARS)]
Type = Annotated[str, Meta(min_length=1, max_length=MAX_TYPE_CHARS)]


class Envelope(Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    id: Id
    root_id: Id  # shared by all events that one entry point caused, on any node
    node: Id  # the node that published the event
    kind: Kind
    type: Type
    at: str  # always `YYYY-MM-DDTHH:MM:SS.mmmZ`, so that string order is chronological order
    summary: Annotated[str, Meta(max_length=MAX_SUMMARY_CHARS)]
    parent_id: Id | None = None  # the direct cause
    agent_id: Id | None = None
    ref: Id | None = None  # the durable record with the details, on the node that published it
    data: EventData | None = None  # shared by all readers in the process, so they must not modify it

    def __hash__(self) -> int:
        return hash(self.id)  # `data` is not hashable


class DraftFields(Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """The fields of a draft. msgspec validates them while decoding, which is faster than `Draft`'s checks."""

    kind: Kind
    type: Type
    summary: str
    agent_id: Id | None = None
    ref: Id | None = None
    root_id: Id | None = None
    parent_id: Id | None = None
    data: EventData | None = None


class Draft(DraftFields, frozen=True):
    """An event as supplied by its publisher. The bus adds the id, the timestamp, the node and the lineage."""

    def __post_init__(self) -> None:
        # Validate here, so that an invalid field raises in the publisher's code and never in the bus task.
        is_builtin_str = str is type(self.kind) is type(self.type) is type(self.summary)
        if not is_builtin_str or (self.agent_id is not None and type(self.agent_id) is not str):
            self._convert_str_subclasses()
        _check_names(self.kind, self.type, self.agent_id)
        if not isinstance(self.summary, str):
            raise ValueError(f"`summary` must be a string, got {self.summary!r}")
        if self.ref is not None or self.root_id is not None or self.parent_id is not None:
            for name, value in ("ref", self.ref), ("rootId", self.root_id), ("parentId", self.parent_id):
                if value is not None:
                    check_field(name, value)
                    if type(value) is not str:
                        self._convert_str_subclasses()
        if self.data is not None:
            msgspec.structs.force_setattr(self, "data", copy_data(self.data))

    def _convert_str_subclasses(self) -> None:
        """Convert `str` subclasses, such as numpy's, to `str`: msgspec cannot encode them for readers."""
        for name in self.__struct_fields__:
            if type(value := getattr(self, name)) is not str and isinstance(value, str):
                msgspec.structs.force_setattr(self, name, str.__str__(value))


def convert_to_drafts(events: Iterable[DraftFields | Mapping[str, Any]]) -> Sequence[DraftFields]:
    """Convert `events` to validated drafts. Raises `ValueError` if any event is invalid."""
    drafts = msgspec.convert(list(events), list[DraftFields], from_attributes=True)
    try:
        msgspec.msgpack.encode(drafts)  # `convert` accepts lone surrogates and subclasses of `str`
    except UnicodeEncodeError, TypeError, OverflowError, RecursionError:
        return [Draft(*msgspec.structs.astuple(draft)) for draft in drafts]
    return [draft if draft.data is None else Draft(*msgspec.structs.astuple(draft)) for draft in drafts]


@lru_cache(maxsize=4096)
def _check_names(kind: str, type_: str, agent_id: str | None) -> None:
    check_field("kind", kind, MAX_KIND_CHARS)
    check_field("type", type_, MAX_TYPE_CHARS)
    if agent_id is not None:
        check_field("agentId", agent_id)


def check_field(name: str, value: object, max_chars: int = MAX_ID_CHARS) -> None:
    if not (
        isinstance(value, str) and 0 < len(value) <= max_chars and replace_lone_surrogates(value) == value
    ):
        raise ValueError(f"`{name}` must be a string of 1 to {max_chars} characters, got {value!r:.60}")


def validate_kind(kind: str) -> None:
    """Raise `ValueError` if `kind` is reserved for the node's own events."""
    if kind == "mesh":
        raise ValueError("kind `mesh` is reserved: only the node itself can publish it")


def normalize_summary(summary: str) -> str:
    """Collapse `summary` to one line and truncate it to `MAX_SUMMARY_CHARS`."""
    # Most summaries are already one line, and this check is cheaper than splitting.
    if not summary.isprintable() or "  " in summary:
        summary = " ".join(replace_lone_surrogates(summary).split(maxsplit=MAX_SUMMARY_CHARS))
    summary = summary.strip()
    return summary if len(summary) <= MAX_SUMMARY_CHARS else summary[: MAX_SUMMARY_CHARS - 1] + "…"


def are_summaries_normalized(summaries: list[str]) -> bool:
    """Check in bulk that `normalize_summary` would change none of `summaries`. May give a false negative."""
    joined = f" {' '.join(summaries)} "
    if not joined.isascii() or max(map(len, summaries)) > MAX_SUMMARY_CHARS:
        return False
    translated = joined.encode().translate(_CONTROLS_AS_NUL)
    return 0 not in translated and b"  " not in translated


def replace_lone_surrogates(text: str) -> str:
    """Return `text` as a builtin `str`, with U+FFFD for each lone surrogate, which UTF-8 cannot encode."""
    if text.isascii():
        return str.__str__(text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
