"""Minimizes a failure whose runs are slow, by running many of the candidates of `shrink_scenario` at a time."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import compress, islice

from feedmesh.sim.fuzz.shrink import shrink_scenario
from feedmesh.sim.scenario import Scenario


def shrink_in_parallel(
    scenario: Scenario,
    test_candidates: Callable[[Sequence[Scenario]], Sequence[bool]],
    should_continue: Callable[[], bool],
    batch_size: int,
) -> Scenario:
    """Return the smallest scenario found. `test_candidates` returns whether each one reproduces the failure."""
    rejected_edits: dict[Hashable, Scenario] = {}  # The values keep the `id`s in the keys unique.
    combined: list[Scenario] = []
    while should_continue():
        edits = {_get_edit_key(scenario, it): it for it in (*combined, *_list_candidates(scenario))}
        batch = dict(islice((item for item in edits.items() if item[0] not in rejected_edits), batch_size))
        if not batch:
            break
        verdicts = test_candidates(list(batch.values()))
        rejected_edits |= {key: scenario for key, fails in zip(batch, verdicts, strict=True) if not fails}
        if failing := list(compress(batch.values(), verdicts)):
            # Steps that can each be removed can often be removed together.
            removed_ids = {
                key
                for it in failing
                if len(it.steps) < len(scenario.steps)
                for key in _get_removed_ids(scenario, it)
            }
            scenario = min(failing, key=lambda it: (len(it.nodes), len(it.steps)))
            remaining = tuple(step for step in scenario.steps if id(step) not in removed_ids)
            combined = [replace(scenario, steps=remaining)] if remaining != scenario.steps else []
        else:
            combined = []
    return scenario


def _list_candidates(scenario: Scenario) -> list[Scenario]:
    candidates: list[Scenario] = []

    def reject_candidate(candidate: Scenario) -> bool:
        candidates.append(candidate)
        return False

    shrink_scenario(scenario, reject_candidate, lambda: True)
    return [candidate for candidate in candidates if candidate != scenario]


def _get_removed_ids(scenario: Scenario, candidate: Scenario) -> frozenset[int]:
    return frozenset(map(id, scenario.steps)) - frozenset(map(id, candidate.steps))


def _get_edit_key(scenario: Scenario, candidate: Scenario) -> Hashable:
    """Identify the difference, so that an edit that was rejected is not tried again after other edits."""
    added_steps = [step for step in candidate.steps if step not in scenario.steps]
    other_fields = replace(candidate, steps=())
    changed_fields = None if other_fields == replace(scenario, steps=()) else repr(other_fields)
    return (
        _get_removed_ids(scenario, candidate),
        len(scenario.steps) - len(candidate.steps),
        repr(added_steps),
        changed_fields,
    )
