"""An event's lineage: the ids of its root and its parent.

The current lineage is a `ContextVar`, so every trio task that an entry point starts inherits it, and other
tasks never see it. Work that outlives its task passes the root id explicitly: a forward sends it in the
request, and a workflow run saves it in the store.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from feedmesh.actors.events.envelope import Envelope


@dataclass(slots=True)
class Lineage:
    root_id: str | None  # `None` until the first event of a new root gives it its id
    parent_id: str | None = None


current: ContextVar[Lineage | None] = ContextVar("lineage", default=None)


def use_lineage(lineage: Lineage | None) -> AbstractContextManager[object]:
    """Publish with `lineage` inside the `with` block. With `None`, each event is its own root."""
    return current.set(lineage)


@contextmanager
def new_root() -> Iterator[None]:
    """Mark an entry point: all events published inside the block share one root id."""
    with use_lineage(Lineage(None)):
        yield


def resolve_lineage(new_id: Callable[[], str]) -> tuple[str, str | None]:
    """Return the current root id and parent id, for work that must save them before publishing any event.

    If the root has no id yet, it gets one from `new_id`.
    """
    current_lineage = current.get() or Lineage(None)
    current_lineage.root_id = current_lineage.root_id or new_id()
    return current_lineage.root_id, current_lineage.parent_id


def use_parent(event: Envelope) -> AbstractContextManager[object]:
    """Publish inside the block with the root id of `event`, and with `event` as the parent."""
    return use_lineage(Lineage(event.root_id, event.id))
