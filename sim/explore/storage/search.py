"""The search over a node's processes: each stored state is started with every sequence of choices."""

from collections import deque
from collections.abc import Callable, Sequence

from feedmesh.sim.explore.model import Bounds
from feedmesh.sim.explore.report import StepReport
from feedmesh.sim.explore.search import DEFAULT_MAX_STATES, Counterexample, Exploration
from feedmesh.sim.explore.storage.process import Choice, NodeProcess, StoredState
from feedmesh.sim.world.determinism import run_seeded

DEFAULT_STORAGE_BOUNDS = (Bounds(event_count=2, fault_count=1), Bounds(event_count=1, fault_count=2))


def explore_storage(
    bounds: Sequence[Bounds],
    max_states: int = DEFAULT_MAX_STATES,
    report_progress: Callable[[int, int], None] = lambda _visited_count, _found_count: None,
) -> Exploration:
    """Search until the first violation. Each run of a process counts as one state."""
    known_states = dict.fromkeys(StoredState(remaining) for remaining in bounds)
    queue: deque[tuple[StoredState, tuple[str, ...], tuple[Choice, ...]]] = deque(
        (state, (), ()) for state in known_states
    )
    run_count = 0
    while queue and run_count < max_states:
        report_progress(run_count, run_count + len(queue))
        start, earlier_steps, forced_choices = queue.popleft()
        process = NodeProcess(start, forced_choices)
        run_seeded(process.run, seed=0)
        run_count += 1
        if process.error:
            steps = [StepReport(step, None, ()) for step in (*earlier_steps, *process.steps)]
            return Exploration(run_count, False, Counterexample(process.error, "feedmesh", steps))
        queue += [(start, earlier_steps, choices) for choices in process.alternatives]
        for state, later_steps in process.successors:
            if state not in known_states:
                known_states[state] = None
                queue.append((state, (*earlier_steps, *later_steps), ()))
    return Exploration(run_count, not queue)
