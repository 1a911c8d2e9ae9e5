"""Minimizes a failure of the user's code, within the scenarios that a correct app must pass.

A guarantee holds in every scenario, but an app's checks do not. They may rely on the mesh, on the steps of the
base scenario, on the values that the workload produces, and on every fault having ended.
"""

import random
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import Flaky, NoSuchExample

from feedmesh.sim.fuzz.restoration import restore_final_state
from feedmesh.sim.fuzz.shrink import shrink_scenario
from feedmesh.sim.fuzz.strategy import remove_expectations
from feedmesh.sim.fuzz.target import FuzzTarget
from feedmesh.sim.fuzz.workload import parse_workload
from feedmesh.sim.scenario import Scenario, ScenarioError
from feedmesh.sim.scenario.dump import format_step
from feedmesh.sim.scenario.steps import Step

# Draws in search of another workload step that fails too. If none does, the original step stays.
_WORKLOAD_SETTINGS = hypothesis.settings(
    max_examples=50,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    database=None,
    deadline=None,
)


def shrink_app_scenario(
    original: Scenario,
    target: FuzzTarget,
    reproduces_failure: Callable[[Scenario], bool],
    should_continue: Callable[[], bool],
) -> Scenario:
    """Like `shrink_scenario`, for an example that `target` generated."""
    base_steps = remove_expectations(target.base.steps) if target.base else ()
    required_steps = Counter(map(repr, base_steps)) & Counter(map(repr, original.steps))
    accepted = original

    def accept_candidate(candidate: Scenario) -> bool:
        nonlocal accepted
        # `shrink_scenario` either removes steps or edits one in place. It may remove a workload step.
        edits_workload = len(candidate.steps) == len(accepted.steps) and any(
            old != new and old in accepted.workload_steps
            for old, new in zip(accepted.steps, candidate.steps, strict=True)
        )
        if edits_workload or not is_failing(candidate):
            return False
        accepted = candidate
        return True

    def is_failing(candidate: Scenario) -> bool:
        if candidate.nodes != original.nodes or required_steps - Counter(map(repr, candidate.steps)):
            return False
        try:
            return reproduces_failure(restore_final_state(candidate, original))
        except ScenarioError:
            return False

    scenario = shrink_scenario(original, accept_candidate, should_continue)
    if target.app_file and target.app_file.workload_strategy is not None:
        workload = parse_workload(target.app_file.workload_strategy, scenario.nodes)
        for index, step in enumerate(scenario.steps):
            if step in original.workload_steps:
                scenario = _shrink_workload_step(
                    scenario, index, workload, lambda it: should_continue() and is_failing(it)
                )
        accepted = scenario
        scenario = shrink_scenario(scenario, accept_candidate, should_continue)
    return restore_final_state(scenario, original)


def _shrink_workload_step(
    scenario: Scenario, index: int, workload: st.SearchStrategy[Step], is_failing: Callable[[Scenario], bool]
) -> Scenario:
    """Replace the step at `index` with the simplest one from `workload` that fails too."""
    results: dict[str, bool] = {}

    def substitute_step(step: Step) -> Scenario:
        step_list = (*scenario.steps[:index], step, *scenario.steps[index + 1 :])
        return replace(scenario, steps=step_list, workload_steps=(*scenario.workload_steps, step))

    def is_failing_step(step: Step) -> bool:
        if repr(step) not in results:
            results[repr(step)] = is_failing(substitute_step(step))
        return results[repr(step)]

    with suppress(NoSuchExample, Flaky):
        step = hypothesis.find(
            workload, is_failing_step, settings=_WORKLOAD_SETTINGS, random=random.Random(0)
        )
        if len(format_step(step)) <= len(format_step(scenario.steps[index])):
            return substitute_step(step)
    return scenario
