"""The `Scenario` type, which the YAML loader and the fuzzer both produce."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace as replace_fields

from feedmesh.sim.scenario.extra_fault import ExtraFault
from feedmesh.sim.scenario.node_limits import NodeLimits
from feedmesh.sim.scenario.steps import Latency, Repeat, Step, Version

FEEDMESH: Version = "feedmesh"

# The index path of a step: `(3,)` is the fourth step, and `(3, 0)` is the first step inside that `repeat`.
StepPosition = tuple[int, ...]


class ScenarioError(Exception):
    """The scenario is invalid or cannot be run. The message gives the location and the reason."""


@dataclass(frozen=True)
class NodeSpec:
    """The description of one node in a scenario."""

    version: Version = FEEDMESH
    peers: tuple[str, ...] | None = None  # the nodes that it follows; by default, all the others
    # In config file syntax, merged over the scenario's defaults. Agents also accept the keys of `AgentScript`.
    settings: Mapping[str, Any] = field(default_factory=dict)
    command: tuple[str, ...] | None = None  # starts an external implementation; real runs only


@dataclass(frozen=True)
class Source:
    """The text that a scenario was read from."""

    file: str
    text: str
    lines: Mapping[StepPosition, int]  # the 1-based line number of each step


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A mesh of nodes and the steps to run on it."""

    name: str = "scenario"
    about: str = ""
    seed: int = 1
    defaults: Mapping[str, Any] = field(default_factory=dict)  # settings for every node
    latency: Latency = Latency(0.001, 0.005)  # noqa: RUF009 - a tuple, so it is safe to share
    split: bool = False  # whether responses are split at random bytes
    limits: NodeLimits = field(default_factory=NodeLimits)
    nodes: Mapping[str, NodeSpec]
    steps: tuple[Step, ...] = ()
    judge: tuple[str, ...] | None = None
    # Guarantees that the run must violate. If this is a mapping by node, unlisted nodes must violate none.
    violates: tuple[str, ...] | Mapping[str, tuple[str, ...]] = ()
    # If set, the steps may fail: only violations and the exceptions of nodes and apps fail the run.
    extra_fault: ExtraFault | None = None
    # The steps that were drawn from the user's `workload_strategy`, which only that strategy may shrink.
    workload_steps: tuple[Step, ...] = field(default=(), compare=False, repr=False)
    source: Source | None = field(default=None, compare=False, repr=False)

    def is_checked(self, node: str, version: str) -> bool:
        """Return whether the guarantees are checked on `node` while it runs `version`."""
        return version == FEEDMESH if self.judge is None else node in self.judge

    def list_expected_violations(self) -> list[tuple[str | None, str]]:
        """Return `violates` as `(node, guarantee)` pairs. `node` is `None` if any node may violate it."""
        if isinstance(self.violates, Mapping):
            return [(node, name) for node, names in self.violates.items() for name in names]
        return [(None, name) for name in self.violates]


def walk_steps(
    steps: Sequence[Step], parent_position: StepPosition = ()
) -> Iterator[tuple[StepPosition, Step]]:
    """Yield each step once with its position, in file order, including the steps inside a `repeat`."""
    for index, step in enumerate(steps):
        yield (*parent_position, index), step
        if isinstance(step, Repeat):
            yield from walk_steps(step.steps, (*parent_position, index))


def map_steps(steps: Sequence[Step], transform_step: Callable[[Step], Step | None]) -> tuple[Step, ...]:
    """Apply `transform_step` to each step, including those inside a `repeat`. `None` removes the step."""
    mapped_steps = (
        replace_fields(step, steps=map_steps(step.steps, transform_step))
        if isinstance(step, Repeat)
        else transform_step(step)
        for step in steps
    )
    return tuple(step for step in mapped_steps if step is not None)
