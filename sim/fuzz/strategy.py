"""The hypothesis strategy. It builds the same `Scenario` values that YAML loads into."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

from hypothesis import note
from hypothesis import strategies as st

from feedmesh.actors.settings.document import Document
from feedmesh.sim.fuzz.faults import FAULTS, draw_episode
from feedmesh.sim.fuzz.generator import DrawIndex, FuzzConfig, StepGenerator, draw_choice
from feedmesh.sim.fuzz.mesh import VERSIONS, draw_mesh
from feedmesh.sim.fuzz.preconditions import enforce_preconditions
from feedmesh.sim.fuzz.restoration import build_initial_settings, list_restoring_steps
from feedmesh.sim.fuzz.traffic import TRAFFIC
from feedmesh.sim.fuzz.workload import (
    WorkloadStrategy,
    build_app_meshes,
    draw_workload_episode,
    parse_workload,
)
from feedmesh.sim.scenario import Scenario, ScenarioError, dump_scenario, map_steps, steps
from feedmesh.sim.scenario.steps import Step, Version
from feedmesh.sim.scenario.types import FEEDMESH

# An episode has about six steps. Several short runs find more than one long one, and shrink faster.
MAX_EPISODES = 6

# The author of a base scenario chose its nodes' versions and names, and their assertions may rely on them.
# Lost data never returns, so a correct app could fail a check of its converged state.
_EXCLUDED_WITH_BASE = ("upgrade", "rename", "deleteData", "restore")
# These faults have many variants, so they are drawn twice as often.
_DOUBLE_WEIGHT_FAULTS = ("cut", "degrade", "proxy")


def scenarios(
    *,
    base: Scenario | None = None,
    subject: Version = FEEDMESH,
    faults: Collection[str] | None = None,
    workload_strategy: WorkloadStrategy | None = None,
) -> st.SearchStrategy[Scenario]:
    """Return a strategy for scenarios in which every step can be executed, so that any failure is a bug.

    With `base`, faults and traffic on its nodes are inserted before, between and after its steps. Its
    expectations are removed, because they were written for a run without those faults. Without `base`, the
    mesh is generated too, and the guarantees are checked on the nodes that run `subject`. `faults` lists the
    fault kinds that may be used. Every generated fault ends before the mesh converges.

    `workload_strategy` produces one step as a dict, and several such steps are mixed into each scenario. Without
    `base`, the mesh is then the feedmesh nodes `a`, `b` and `c`.
    """
    if base is not None and not isinstance(base, Scenario):
        raise TypeError("`base` must be a Scenario: pass it through `load_scenario` first")
    if isinstance(faults, str):
        raise TypeError(f"`faults` must be a list of kinds, such as [{faults!r}]")
    for category, names, valid in (("version", [subject], VERSIONS), ("fault", faults or (), FAULTS)):
        for name in names:
            if name not in valid:
                raise ScenarioError(
                    str(Document(None, "scenarios").make_unknown_name_error(category, name, valid))
                )
    if workload_strategy is not None and base is None:
        if subject != FEEDMESH:
            raise ScenarioError(
                "scenarios: with `workload_strategy`, set the nodes' versions in `base`, not `subject`"
            )
        return st.one_of(
            [
                scenarios(base=it, faults=faults, workload_strategy=workload_strategy)
                for it in build_app_meshes()
            ]
        )
    workload = (
        parse_workload(workload_strategy, base.nodes) if base and workload_strategy is not None else None
    )
    return _draw_scenario(base, subject, _list_fault_kinds(base, subject, faults), workload)


def generate_scenario(
    draw: DrawIndex, base: Scenario | None, subject: Version, faults: Collection[str] | None
) -> Scenario:
    """Return an example of `scenarios` without hypothesis, which takes a fifth of a campaign's time."""

    def draw_episodes(config: FuzzConfig) -> list[list[Step]]:
        return [draw_episode(StepGenerator(draw, config)) for _ in range(1 + draw(MAX_EPISODES))]

    return _build_scenario(draw, base, subject, _list_fault_kinds(base, subject, faults), draw_episodes)


def _list_fault_kinds(base: Scenario | None, subject: Version, faults: Collection[str] | None) -> list[str]:
    # A subject other than feedmesh is checked by node name, so those nodes must not change version.
    excluded = _EXCLUDED_WITH_BASE if base else () if subject == FEEDMESH else ("upgrade",)
    return [
        kind
        for kind in (*FAULTS, *_DOUBLE_WEIGHT_FAULTS)
        if (kind not in excluded if faults is None else kind in faults)
    ]


@cache
def _get_index_strategy(limit: int) -> st.SearchStrategy[int]:
    return st.integers(0, limit - 1)


def _adapt_draw(draw: st.DrawFn) -> DrawIndex:
    return lambda limit: draw(_get_index_strategy(limit))


@st.composite
def _draw_scenario(
    draw: st.DrawFn,
    base: Scenario | None,
    subject: Version,
    kinds: Sequence[str],
    workload: st.SearchStrategy[Step] | None,
) -> Scenario:
    workload_steps: list[Step] = []

    def draw_episodes(config: FuzzConfig) -> list[list[Step]]:
        episode = (
            _draw_episode_steps(config)
            if workload is None
            else _draw_workload_steps(config, workload, workload_steps.append)
        )
        return draw(st.lists(episode, min_size=1, max_size=MAX_EPISODES))

    scenario = _build_scenario(_adapt_draw(draw), base, subject, kinds, draw_episodes, workload_steps)
    note(_LazyYaml(scenario))
    return scenario


def _build_scenario(
    draw: DrawIndex,
    base: Scenario | None,
    subject: Version,
    kinds: Sequence[str],
    draw_episodes: Callable[[FuzzConfig], list[list[Step]]],
    workload_steps: Sequence[Step] = (),
) -> Scenario:
    """`workload_steps` is read after `draw_episodes` has returned, so that function may add to it."""
    # Swarm testing: with most kinds disabled, the remaining kinds interact far more often.
    faults, traffic = _draw_subset(draw, kinds), _draw_subset(draw, tuple(TRAFFIC))
    scenario = base or draw_mesh(draw, subject, traffic, mixed=draw_choice(draw, (False, True)))
    settings = build_initial_settings(scenario)
    episodes = draw_episodes(FuzzConfig(settings, VERSIONS, faults, traffic, allowed_faults=kinds))
    step_list = [step for episode_steps in episodes for step in episode_steps]
    index = 0
    for step in remove_expectations(scenario.steps):
        index = draw_choice(draw, range(index, len(step_list) + 1)) + 1
        step_list.insert(index - 1, step)
    step_list = list(enforce_preconditions(scenario, settings, step_list))
    return replace(
        scenario,
        workload_steps=tuple(workload_steps),
        seed=draw_choice(draw, range(1, 100)),
        steps=(*step_list, *list_restoring_steps(scenario, settings, step_list, workload_steps)),
        violates=(),
        extra_fault=None,
        source=None,
    )


class _LazyYaml:
    """Defers `dump_scenario` until hypothesis prints the note, which it does only for the reported failure."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario

    def __repr__(self) -> str:
        return dump_scenario(self._scenario)


@st.composite
def _draw_episode_steps(draw: st.DrawFn, config: FuzzConfig) -> list[Step]:
    return draw_episode(StepGenerator(_adapt_draw(draw), config))


@st.composite
def _draw_workload_steps(
    draw: st.DrawFn, config: FuzzConfig, workload: st.SearchStrategy[Step], on_draw: Callable[[Step], None]
) -> list[Step]:
    def draw_step() -> Step:
        on_draw(step := draw(workload))
        return step

    return draw_workload_episode(StepGenerator(_adapt_draw(draw), config), draw_step)


def _draw_subset(draw: DrawIndex, kinds: Sequence[str]) -> list[str]:
    return (
        [draw_choice(draw, kinds) for _ in range(draw_choice(draw, (1, 2, 2, 3, 3, 4, 6)))] if kinds else []
    )


def remove_expectations(step_list: Sequence[Step]) -> tuple[Step, ...]:
    return map_steps(step_list, lambda step: None if isinstance(step, steps.Expect) else step)
