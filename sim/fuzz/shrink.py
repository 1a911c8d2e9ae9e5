"""Minimizes a failing scenario.

Hypothesis shrinks the random choices behind a value, a few at a time. Editing the scenario directly needs far
fewer runs, and reaches scenarios that no episode generates, such as a `cut` without a `heal`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace as replace_fields

from feedmesh.actors.settings import Seconds
from feedmesh.sim.scenario import NodeSpec, Scenario, steps
from feedmesh.sim.scenario.node_limits import NodeLimits
from feedmesh.sim.scenario.steps import Step
from feedmesh.sim.scenario.types import FEEDMESH

_ROUND_SECONDS = (1.0, 5.0, 15.0, 60.0)
_ROUND_COUNTS = (1, 2, 3, 6, 10, 101, 501)
# From the first count, a burst dominates the time of a run. The second still overflows the fuzzer's small rings.
_LARGE_BURST_COUNT, _SMALL_BURST_COUNT = 100, 21

# Returns the candidates that simplify the element at an index, or `None` if the index is out of range.
Simplifier = Callable[[Scenario, int], Sequence[Scenario] | None]


def shrink_scenario(
    scenario: Scenario, reproduces_failure: Callable[[Scenario], bool], should_continue: Callable[[], bool]
) -> Scenario:
    """Return the smallest scenario found that satisfies `reproduces_failure`.

    No more candidates are run once `should_continue` returns false.
    """
    tried: set[str] = set()

    def is_better(candidate: Scenario) -> bool:
        key = repr(candidate)
        is_new = key not in tried
        tried.add(key)
        return is_new and should_continue() and reproduces_failure(candidate)

    previous = None
    while scenario != previous:
        previous = scenario
        sizes = [len(scenario.steps) >> halvings for halvings in range(1, len(scenario.steps).bit_length())]
        removals = [_make_step_remover(size) for size in sizes if size > 1]
        for simplify in (
            *(_reduce_bursts, _remove_node, *removals, _make_step_remover(1)),
            *(_simplify_node, _simplify_step),
        ):
            index = 0
            while (candidates := simplify(scenario, index)) is not None:
                if better := next(filter(is_better, candidates), None):
                    scenario = better
                else:
                    index += 1
        if scenario == previous:
            scenario = next(filter(is_better, _generate_fallback_candidates(scenario)), scenario)
    return scenario


def _reduce_bursts(scenario: Scenario, index: int) -> list[Scenario] | None:
    """Remove the `data` of all `publish` steps, then reduce each large `count`. Later runs are then faster."""
    if index > 1:
        return None

    def reduce_burst(step: Step) -> Step:
        if not isinstance(step, steps.Publish):
            return step
        if index == 0:
            return replace_fields(step, data=None)
        return replace_fields(step, count=_SMALL_BURST_COUNT) if step.count >= _LARGE_BURST_COUNT else step

    reduced = replace(scenario, steps=tuple(map(reduce_burst, scenario.steps)))
    return [reduced] if reduced != scenario else []


def _make_step_remover(size: int) -> Simplifier:
    def simplify(scenario: Scenario, index: int) -> list[Scenario] | None:
        # Start from the end, because the steps after a violation are never needed.
        end = len(scenario.steps) - index * size
        remaining = scenario.steps[: max(0, end - size)] + scenario.steps[end:]
        return [replace(scenario, steps=remaining)] if end > 0 else None

    return simplify


def _generate_fallback_candidates(scenario: Scenario) -> Iterator[Scenario]:
    """Yield changes that rarely help: removing two nearby steps, merging waits, the default network and seed."""
    step_list = scenario.steps
    for first in range(len(step_list)):
        for second in range(first + 1, min(first + 4, len(step_list))):
            yield replace(
                scenario, steps=step_list[:first] + step_list[first + 1 : second] + step_list[second + 1 :]
            )
    for index, (wait, next_wait) in enumerate(pairwise(step_list)):
        if isinstance(wait, steps.Wait) and isinstance(next_wait, steps.Wait):
            merged = steps.Wait(duration_s=Seconds(round(wait.duration_s + next_wait.duration_s, 3)))
            yield replace(scenario, steps=(*step_list[:index], merged, *step_list[index + 2 :]))
    yield replace(scenario, latency=Scenario.latency)
    yield replace(scenario, split=False)
    yield replace(scenario, limits=NodeLimits())
    yield replace(scenario, seed=Scenario.seed)


def _remove_node(scenario: Scenario, index: int) -> list[Scenario] | None:
    if index >= len(scenario.nodes):
        return None
    removed_node = list(scenario.nodes)[-1 - index]
    nodes = {
        node: replace(spec, peers=spec.peers and tuple(peer for peer in spec.peers if peer != removed_node))
        for node, spec in scenario.nodes.items()
        if node != removed_node
    }
    step_list = tuple(filter(None, (_remove_node_from_step(step, removed_node) for step in scenario.steps)))
    judge = scenario.judge and tuple(node for node in scenario.judge if node != removed_node)
    return [replace(scenario, nodes=nodes, steps=step_list, judge=judge)] if nodes else []


def _remove_node_from_step(step: Step, removed_node: str) -> Step | None:
    if removed_node in (getattr(step, field, None) for field in ("node", "from_", "to", "peer")):
        return None
    if isinstance(step, steps.Partition) and step.groups:
        groups = tuple(
            filter(None, (tuple(node for node in group if node != removed_node) for group in step.groups))
        )
        return replace_fields(step, groups=groups) if len(groups) > 1 else None
    if isinstance(step, steps.Configure) and "peers" in step.set:
        return replace_fields(
            step, set=step.set | {"peers": [it for it in step.set["peers"] if it != removed_node]}
        )
    return step


def _simplify_node(scenario: Scenario, index: int) -> list[Scenario] | None:
    if index >= len(scenario.nodes):
        return None
    node, spec = list(scenario.nodes.items())[index]
    # A node listed in `judge` runs the subject, so its version must not change.
    version = spec.version if node in (scenario.judge or ()) else FEEDMESH
    specs = [
        NodeSpec(spec.version),
        *(replace(spec, settings=settings) for settings in _generate_reduced_values(spec.settings)),
        replace(spec, version=version),
        replace(spec, peers=None),
    ]
    return [replace(scenario, nodes={**scenario.nodes, node: it}) for it in specs if it != spec]


def _generate_reduced_values(value: Any) -> Iterator[Any]:
    """Yield copies of `value` with one entry or item removed, outermost entries first."""
    if isinstance(value, Mapping):
        yield from ({k: item for k, item in value.items() if k != key} for key in value)
        for key, item in value.items():
            may_be_empty = key not in ("events", "agents", "workflows")
            yield from (
                {**value, key: reduced}
                for reduced in _generate_reduced_values(item)
                if reduced or may_be_empty
            )
    elif isinstance(value, list) and len(value) > 1:
        yield from (value[:index] + value[index + 1 :] for index in range(len(value)))


def _simplify_step(scenario: Scenario, index: int) -> list[Scenario] | None:
    step_list = scenario.steps
    if index >= len(step_list):
        return None
    return [
        replace(scenario, steps=(*step_list[:index], it, *step_list[index + 1 :]))
        for it in _generate_simpler_steps(step_list[index])
    ]


def _generate_simpler_steps(step: Step) -> Iterator[Step]:
    for field in msgspec.structs.fields(step):
        value = getattr(step, field.name)
        if value == field.default:
            continue
        simpler: list[object] = [] if field.default is msgspec.NODEFAULT else [field.default]
        if isinstance(value, Seconds):
            # A round duration counts as simpler than any other, even if it is somewhat longer.
            upper_bound = value if value in _ROUND_SECONDS else 2 * value + 1
            simpler += [Seconds(it) for it in _ROUND_SECONDS if it < upper_bound]
        elif isinstance(step, steps.Restart) and field.name == "set" and value:
            simpler.append({})
        elif field.name == "count":
            simpler += [it for it in _ROUND_COUNTS if it < value]
        for it in simpler:
            try:
                yield replace_fields(step, **{field.name: it})
            except ValueError:  # the step is invalid with this value
                continue
