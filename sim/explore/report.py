"""A counterexample as text and as JSON."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from feedmesh.actors import feed
from feedmesh.actors.events.envelope import Envelope


class StepReport(NamedTuple):
    description: str
    input: feed.FollowerInput | None
    effects: tuple[feed.Effect, ...]


def format_steps(reports: list[StepReport]) -> Iterator[str]:
    for number, (description, follower_input, effects) in enumerate(reports, 1):
        parts = [description, _format_value(follower_input) if follower_input else ""]
        yield f"{number:4}  {': '.join(filter(None, parts))}"
        if effects:
            yield f"        -> {', '.join(map(_format_value, effects))}"


def _format_value(value: object) -> str:
    """Like `repr`, but with an event as its id, and with the names of only the fields that need one."""
    match value:
        case Envelope():
            return value.id
        case feed.Uptime():
            return f"Uptime({value.seconds:g})"
        case Struct():
            fields = [(name, getattr(value, name)) for name in value.__struct_fields__]
            arguments = [
                f"{name}={field}" if isinstance(field, int) else _format_value(field)
                for name, field in fields
                if field or name == "is_up"
            ]
            return type(value).__name__ + (f"({', '.join(arguments)})" if arguments else "")
        case tuple():
            return ", ".join(map(_format_value, value))
    return str(value)
