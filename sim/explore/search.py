"""The breadth-first search over a `LinkModel`, and the progress check over the states that it found."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from feedmesh.sim.explore.checks import GuaranteeError
from feedmesh.sim.explore.follower import FollowerError
from feedmesh.sim.explore.model import LinkModel, Step
from feedmesh.sim.explore.report import StepReport

# A state takes about 600 bytes. The limit also ends the search of a follower with infinitely many states.
DEFAULT_MAX_STATES = 3_000_000

# About ten progress reports a second.
_STATES_PER_REPORT = 2000

_NO_STATE = -1


@dataclass(frozen=True, slots=True)
class Counterexample:
    """A shortest sequence of steps that ends in `error`."""

    error: GuaranteeError | FollowerError
    peer_kind: str
    steps: list[StepReport]


@dataclass(frozen=True, slots=True)
class Exploration:
    state_count: int
    is_complete: bool  # every state within the bounds was visited
    counterexample: Counterexample | None = None


class StateSearch:
    """One search. States are numbered in the order of discovery, which is also the order of the queue."""

    def __init__(self, model: LinkModel) -> None:
        self._model = model
        self._worlds = list(model.initial_worlds)
        self._ids = {world: world_id for world_id, world in enumerate(self._worlds)}
        self._parent_ids = array("i", [_NO_STATE] * len(self._worlds))
        self._successor_ids = array("i")  # where each visited state's fault-free step leads

    def run(
        self,
        max_states: int = DEFAULT_MAX_STATES,
        report_progress: Callable[[int, int], None] = lambda _visited_count, _found_count: None,
    ) -> Exploration:
        """Search until the first violation, or until more than `max_states` states have been found."""
        model, worlds, ids = self._model, self._worlds, self._ids
        for world_id, world in enumerate(worlds):
            if len(worlds) > max_states:
                break
            if world_id % _STATES_PER_REPORT == 0:
                report_progress(world_id, len(worlds))
            for step in model.iter_steps(world):
                try:
                    next_world = model.apply_step(step)
                except (GuaranteeError, FollowerError) as error:
                    return Exploration(
                        len(worlds), False, self._build_counterexample(error, world_id, [step])
                    )
                next_id = ids.setdefault(next_world, len(worlds))
                if next_id == len(worlds):
                    worlds.append(next_world)
                    self._parent_ids.append(world_id)
                if len(self._successor_ids) == world_id:
                    self._successor_ids.append(next_id)
        return Exploration(len(worlds), len(self._successor_ids) == len(worlds), self._find_livelock())

    def _find_livelock(self) -> Counterexample | None:
        """Find the first state whose fault-free continuation enters a cycle before the follower catches up."""
        visited_count = len(self._successor_ids)
        is_checked = bytearray(visited_count)
        for start_id in range(visited_count):
            path: dict[int, None] = {}
            world_id = start_id
            while (
                world_id < visited_count
                and not is_checked[world_id]
                and not self._model.is_caught_up(self._worlds[world_id])
            ):
                if world_id in path:
                    cycle_length = len(path) - list(path).index(world_id)
                    message = f"the follower never catches up: the last {cycle_length} steps repeat forever"
                    steps = [next(self._model.iter_steps(self._worlds[path_id])) for path_id in path]
                    return self._build_counterexample(GuaranteeError("recovers", message), start_id, steps)
                path[world_id] = None
                world_id = self._successor_ids[world_id]
            for path_id in path:
                is_checked[path_id] = True
        return None

    def _build_counterexample(
        self, error: GuaranteeError | FollowerError, world_id: int, last_steps: list[Step]
    ) -> Counterexample:
        path = []
        while world_id != _NO_STATE:
            path.append(self._worlds[world_id])
            world_id = self._parent_ids[world_id]
        path.reverse()
        steps = [
            next(step for step in self._model.iter_steps(world) if self._model.apply_step(step) == next_world)
            for world, next_world in pairwise(path)
        ]
        return Counterexample(error, path[0].peer.kind, list(map(self._report_step, steps + last_steps)))

    def _report_step(self, step: Step) -> StepReport:
        world, follower_input, description = step
        transitions = self._model.follower.transitions
        transition = transitions.get((world.follower_id, follower_input)) if follower_input else None
        return StepReport(description, follower_input, transition[1] if transition else ())
