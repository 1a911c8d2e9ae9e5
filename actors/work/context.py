"""The parts of a node that the actors of this package share."""

from collections.abc import Callable
from dataclasses import dataclass

from feedmesh.actors.events.bus import Bus
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.settings import Settings
from feedmesh.actors.store.store import Store
from feedmesh.actors.timers import NodeTimers


@dataclass(frozen=True, slots=True)
class WorkContext:
    bus: Bus
    store: Store
    runtime: Runtime
    timers: NodeTimers
    settings: Callable[[], Settings]  # returns the current ones, which a reload replaces
