"""Reads the apps' state during a run: for `check_invariant`, for failures, and for the result."""

import copy
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from feedmesh.actors.settings.document import Document
from feedmesh.sim.world.context import AppStates, Failure
from feedmesh.sim.world.machine import EPOCH_S, Machine

# Deeper containers are shared with the app instead of copied, which also ends a reference cycle.
_MAX_COPY_DEPTH = 8


class Snapshot:
    """The argument of `check_invariant`: a read-only view of the mesh, valid during that call."""

    def __init__(self, machines: Mapping[str, Machine], now: Callable[[], float]) -> None:
        self._machines = machines
        self._now = now

    @property
    def time_s(self) -> float:
        """The true time since the start of the run. It equals `trio.current_time()` in an app."""
        return self._now()

    @property
    def unix_time_s(self) -> float:
        """What `node.surroundings.now()` returns on a node whose clock has no skew."""
        return EPOCH_S + self._now()

    @property
    def running_nodes(self) -> list[str]:
        """The nodes that have started their app and have not been stopped or crashed. They may be paused."""
        return [
            name for name, machine in self._machines.items() if machine.boot and machine.boot.running_node
        ]

    def get_app_state(self, node: str) -> dict[Any, Any]:
        """Return `node.app_state` of `node`, or an empty dict if it is not running."""
        if node not in self._machines:
            raise ValueError(str(Document(None, "").make_unknown_name_error("node", node, self._machines)))
        boot = self._machines[node].boot
        return boot.running_node.app_state if boot and boot.running_node else {}


class AppMonitor:
    """Calls the user's invariant, and copies the apps' state at the time of each failure."""

    def __init__(self, machines: Mapping[str, Machine], now: Callable[[], float]) -> None:
        self.snapshot = Snapshot(machines, now)
        self.states_by_time: dict[float, AppStates] = {}

    def copy_states(self) -> AppStates:
        snapshot = self.snapshot
        return {node: _copy_containers(snapshot.get_app_state(node), 0) for node in snapshot.running_nodes}

    def capture_states(self) -> None:
        """Store the current state for the failures at the current time, unless one has already done so."""
        if self.snapshot.time_s not in self.states_by_time:
            self.states_by_time[self.snapshot.time_s] = self.copy_states()


def call_check[T](name: str, check: Callable[[T], object], argument: T, t: float) -> Failure | None:
    """Call one of the user's checks at time `t`. It fails if it raises or returns `False`."""
    try:
        return Failure(t, None, f"{name} returned False") if check(argument) is False else None
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # `pytest.fail` raises no `Exception`
        return Failure(t, None, f"{name} raised {error!r}", cause=error)


def _copy_containers(value: Any, depth: int) -> Any:
    """Copy nested built-in containers. Unlike `deepcopy`, this accepts locks, channels and the node itself."""
    if depth > _MAX_COPY_DEPTH or not isinstance(value, dict | list | set | deque | bytearray):
        return value
    copied = copy.copy(value)
    if isinstance(copied, dict | list):
        for key in list(copied) if isinstance(copied, dict) else range(len(copied)):
            copied[key] = _copy_containers(copied[key], depth + 1)
    return copied
