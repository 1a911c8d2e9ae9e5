"""The kinds and types that only a node publishes. Readers and subscriptions trust them to be its own."""

_RESERVED_KINDS = frozenset({"mesh", "run", "audit"})
# An application may have events of its own under these kinds, with other types.
_RESERVED_TYPES_BY_KIND = {
    "task": ("created", "submitted", "canceled"),
    "signal": ("emitted",),
    "channel": ("in", "out"),
}
# A subscription matches a type under any kind. `task:step` is absent: it only reports an agent's progress.
_RESERVED_TYPES = frozenset(
    {
        *("task:started", "task:completed", "session:rotated", "message:matched", "message:dropped"),
        *("reminder:due", "reminder:dispatched", "reminder:skipped"),
    }
)


def reject_reserved_event(kind: str, type_: str) -> None:
    """Raise `ValueError` if a client's event with `kind` and `type_` would look like the node's own."""
    if kind in _RESERVED_KINDS:
        raise ValueError(f"kind `{kind}` is reserved: only the node itself can publish it")
    if type_ in _RESERVED_TYPES or type_ in _RESERVED_TYPES_BY_KIND.get(kind, ()):
        raise ValueError(
            f"kind `{kind}` with type `{type_}` is reserved: only the node itself can publish it"
        )
