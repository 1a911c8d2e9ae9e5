"""The rules. Each is a function that passes by returning.

A rule's name and docstring are user-visible: `check_feed_live` has the id `feed-live`, and the report prints
the first line of the docstring.

`PROTOCOL` requires only what docs/protocol.md does, and the resumable feed only of a node that advertises it.
Where AgentX's documentation and behaviour differ, either passes. `ADDITIONS` are feedmesh's other extensions.
The node may be in use, so no rule assumes that it is the only client.
"""

from collections.abc import Awaitable, Callable
from types import ModuleType

from feedmesh.sim.conformance.rules import (
    access,
    agents,
    announcements,
    audit,
    extensions,
    identity,
    recent,
    resume,
    streams,
)
from feedmesh.sim.conformance.target import TargetNode

Rule = Callable[[TargetNode], Awaitable[None]]


def _list_rules(*modules: ModuleType) -> tuple[Rule, ...]:
    """Return the `check_` functions of `modules`, in the order of their definitions."""
    return tuple(it for module in modules for name, it in vars(module).items() if name.startswith("check_"))


ADDITIONS = (*_list_rules(extensions), *access.ADDITION_RULES)
# Rules that write run early, so that rules that read have events to query. Those of `resume` are last, because
# they overflow the ring and restart the node.
PROTOCOL = tuple(
    rule
    for rule in _list_rules(identity, announcements, streams, agents, recent, access, audit, resume)
    if rule not in ADDITIONS
)
