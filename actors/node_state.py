"""The facts about a running node that its route handlers read."""

from dataclasses import dataclass

from feedmesh.actors.settings import Settings


@dataclass(slots=True, eq=False)
class NodeState:
    """Only `Node` changes it. A reload replaces `settings`, so read that again after each `await`."""

    name: str
    settings: Settings
    url: str = ""  # set once the server is listening
    started_at: float = 0.0  # on trio's clock
    stopping: bool = False
