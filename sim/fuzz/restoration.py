"""Ends the generated faults that would outlast a scenario's steps.

The runner heals links and starts stopped nodes by itself. A changed token, name, version or clock would stay,
and a correct app would then fail a check of its converged state.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

import msgspec

from feedmesh.actors.settings import Seconds, Settings
from feedmesh.sim.checks.results import get_recovery_timeout_s
from feedmesh.sim.scenario import Scenario, steps, walk_steps
from feedmesh.sim.scenario.setup import build_initial_setup
from feedmesh.sim.scenario.steps import ALL, Offset, Step
from feedmesh.transport.memory import Network

# The path of one setting, such as `("auth", "token")`.
_SettingPath = tuple[str, ...]
_VERSION, _CLOCK_OFFSET, _NAME = ("version",), ("clockOffset",), ("node", "name")


def build_initial_settings(scenario: Scenario) -> dict[str, Settings]:
    return {
        node: build_initial_setup(scenario, node, lambda _, peer: Network.get_url(peer)).settings
        for node in scenario.nodes
    }


def list_restoring_steps(
    base: Scenario,
    settings: Mapping[str, Settings],
    all_steps: Sequence[Step],
    workload_steps: Sequence[Step],
) -> list[Step]:
    """Return the steps that, after `all_steps`, leave each node as `base` and `workload_steps` alone would."""
    user_steps = [*base.steps, *(step for step in all_steps if step in workload_steps)]
    restoring_steps = _list_differences(replace(base, steps=tuple(user_steps)), settings, all_steps)
    if not restoring_steps:
        return []
    # The wait lets the guarantees' deadlines pass under these faults, and background publishing end.
    wait_s = max(get_recovery_timeout_s(it.mesh.feed) for it in settings.values()) + max(
        (step.count * step.every_s for step in all_steps if isinstance(step, steps.Publish)), default=0
    )
    return [steps.Heal(), steps.Wait(duration_s=Seconds(round(wait_s + 1))), *restoring_steps]


def restore_final_state(shrunk: Scenario, original: Scenario) -> Scenario:
    """Append steps to `shrunk`, so that whatever its generated steps change ends as it does in `original`."""

    def remove_workload(scenario: Scenario) -> tuple[Step, ...]:
        return tuple(step for step in scenario.steps if step not in scenario.workload_steps)

    expected = replace(original, steps=remove_workload(original))
    restoring_steps = _list_differences(expected, build_initial_settings(shrunk), remove_workload(shrunk))
    return replace(shrunk, steps=(*shrunk.steps, *restoring_steps))


def _list_differences(
    base: Scenario, settings: Mapping[str, Settings], all_steps: Sequence[Step]
) -> list[Step]:
    """Return a restoring step for each value that `all_steps` changes, and leaves other than `base` does."""
    restoring_steps: list[Step] = []
    for node, spec in base.nodes.items():
        expected_changes = _collect_changes(node, base.steps)
        changes = _collect_changes(node, all_steps)
        if not changes:
            continue
        initial = msgspec.to_builtins(settings[node], enc_hook=float) | {
            "version": spec.version,
            "clockOffset": 0,
            "peers": [peer.name for peer in settings[node].mesh.peers],
        }
        for path, value in changes.items():
            if path[0] == "app" or (path in expected_changes and value == expected_changes[path]):
                continue  # only the user's steps change `app`
            expected = expected_changes[path] if path in expected_changes else reduce(getitem, path, initial)
            expected = list(expected) if isinstance(expected, tuple) else expected
            if value != expected:
                restoring_steps.append(_build_restoring_step(node, path, value, expected))
    return restoring_steps


def _collect_changes(node: str, step_list: Sequence[Step]) -> dict[_SettingPath, Any]:
    """Return the final value of everything that `step_list` changes on `node`."""
    changes: dict[_SettingPath, Any] = {}
    for _, step in walk_steps(step_list):
        if isinstance(step, steps.NodeStep) and step.node in (node, ALL):
            match step:
                case steps.Configure() | steps.Restart():
                    changes.update(_iter_leaves(step.set, ()))
                case steps.Upgrade():
                    changes[_VERSION] = step.to
                case steps.Skew():
                    changes[_CLOCK_OFFSET] = changes.get(_CLOCK_OFFSET, 0) + step.by_s
    return changes


def _iter_leaves(value: Any, path: _SettingPath) -> Iterator[tuple[_SettingPath, Any]]:
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _iter_leaves(child, (*path, key))
    else:
        yield path, value


def _build_restoring_step(node: str, path: _SettingPath, value: Any, expected: Any) -> Step:
    if path == _VERSION:
        return steps.Upgrade(node=node, to=expected)
    if path == _CLOCK_OFFSET:
        return steps.Skew(node=node, by_s=Offset(expected - value))
    change = reduce(lambda child, key: {key: child}, reversed(path), expected)
    return (steps.Restart if path == _NAME else steps.Configure)(node=node, set=change)
