"""Makes a generated list of steps executable.

Episodes are generated independently, so a step may need a node that an earlier episode stopped. Such a step
would fail the run and look like a bug, so it is either removed, or preceded by a `start`, `wait` or `heal`.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

from feedmesh.actors.settings import Seconds, Settings
from feedmesh.sim.scenario import Scenario, steps
from feedmesh.sim.scenario.steps import ALL, RANDOM, Step
from feedmesh.sim.scenario.types import FEEDMESH

_TERMINATES_PROCESS = steps.Stop | steps.Crash | steps.RestartingStep
_NEEDS_NO_PROCESS = (
    steps.Start | steps.RestartingStep | steps.Configure | steps.Skew | steps.DiskFault | steps.Backup
)
_WORKS_WHILE_PAUSED = _TERMINATES_PROCESS | steps.Start | steps.Skew | steps.DiskFault | steps.Backup
# Allows for the time that a background step spends on requests between its waits.
_MARGIN_S = 1.0
# Puts the end of a wait after the end of a pause, not at the same time.
_RESUME_MARGIN_S = 0.002


def enforce_preconditions(
    scenario: Scenario, settings: Mapping[str, Settings], candidate_steps: Iterable[Step]
) -> Iterator[Step]:
    mesh = _MeshState(scenario, settings)
    for step in candidate_steps:
        if mesh.is_allowed(step):
            for required_step in (*mesh.list_required_steps(step), step):
                mesh.apply_step(required_step)
                yield required_step


class _MeshState:
    """The part of the mesh's state that determines whether a step can be executed."""

    def __init__(self, scenario: Scenario, settings: Mapping[str, Settings]) -> None:
        self._versions = {node: spec.version for node, spec in scenario.nodes.items()}
        self._peers = {
            node: [peer.name for peer in node_settings.mesh.peers] for node, node_settings in settings.items()
        }
        self._maybe_stopped: set[str] = set()
        self._busy_s = dict.fromkeys(scenario.nodes, 0.0)  # seconds until each node's background steps end
        self._paused_s = dict.fromkeys(scenario.nodes, 0.0)  # likewise until each node resumes
        self._faulty_disks: set[str] = set()
        self._unreadable_disks: set[str] = set()

    def _get_target_nodes(self, step: Step) -> list[str]:
        node = getattr(step, "node", ALL)
        return list(self._versions) if node in (ALL, RANDOM) else [node]

    def is_allowed(self, step: Step) -> bool:
        nodes = self._get_target_nodes(step)
        match step:
            case steps.Stop() | steps.Crash() if self._maybe_stopped.issuperset(nodes):
                return False
            case steps.Audit() if any(self._versions[node] != FEEDMESH for node in nodes):
                return False
            case steps.StartReader() | steps.Request(status=None | 403):
                return all(self._versions[node] == FEEDMESH for node in nodes)
            case steps.Pull():
                return all(self._versions[node] != "agentx-0.50" for node in nodes)
            case steps.Request(status=401):
                # AgentX requires a token on fewer routes, and lacks some routes.
                return all(self._versions[node] == FEEDMESH for node in nodes) or step.body is not None
            case steps.Send(peer=str(peer)):
                return peer in (ALL, RANDOM) or all(peer in self._peers[node] for node in nodes)
            case steps.LinkStep():
                return step.from_ != step.to or step.to in (ALL, RANDOM)
            case steps.Partition():
                return all(step.groups)
        interrupts_process = isinstance(step, _TERMINATES_PROCESS | steps.Pause) or (
            isinstance(step, steps.Audit) and step.crash
        )
        return not (interrupts_process and any(self._busy_s[node] > 0 for node in nodes))

    def list_required_steps(self, step: Step) -> list[Step]:
        """Return the steps that must come just before `step`."""
        required_steps: list[Step] = []
        nodes = self._get_target_nodes(step)
        paused_s = max(self._paused_s[node] for node in nodes)
        if (
            paused_s > 0
            and isinstance(step, steps.NodeStep | steps.Repeat)
            and not isinstance(step, _WORKS_WHILE_PAUSED)
        ):
            required_steps.append(steps.Wait(duration_s=Seconds(round(paused_s + _RESUME_MARGIN_S, 3))))
        start_step = self._find_required_start(step)
        boots = start_step or isinstance(step, steps.Start | steps.RestartingStep)
        if (boots and not self._unreadable_disks.isdisjoint(nodes)) or (
            _needs_healthy_disk(step) and not self._faulty_disks.isdisjoint(nodes)
        ):
            required_steps.append(steps.Heal())
        return [*required_steps, start_step] if start_step else required_steps

    def _find_required_start(self, step: Step) -> steps.Start | None:
        needs_nodes = isinstance(step, steps.NodeStep | steps.Repeat) and not isinstance(
            step, _NEEDS_NO_PROCESS
        )
        stopped = [node for node in self._get_target_nodes(step) if node in self._maybe_stopped]
        return steps.Start(node=stopped[0] if len(stopped) == 1 else ALL) if needs_nodes and stopped else None

    def apply_step(self, step: Step) -> None:
        nodes = self._get_target_nodes(step)
        match step:
            case steps.Stop() | steps.Crash() | steps.Audit(crash=True) | steps.Repeat():
                self._maybe_stopped.update(nodes)
            case steps.NodeStep() if (
                isinstance(step, steps.Start | steps.RestartingStep) and step.node != RANDOM
            ):
                self._maybe_stopped.difference_update(nodes)
            case steps.DiskFault():
                self._faulty_disks.update(nodes)
                self._unreadable_disks.update(nodes if step.io_error else ())
            case steps.Heal() if step.from_ == step.to == ALL:
                self._faulty_disks, self._unreadable_disks = set(), set()
        if isinstance(step, steps.Upgrade):
            self._versions |= dict.fromkeys(nodes, step.to)
        if isinstance(step, steps.Configure | steps.Restart) and "peers" in step.set:
            self._peers |= dict.fromkeys(nodes, step.set["peers"])
        if isinstance(step, steps.Pause) and step.background:
            self._paused_s |= dict.fromkeys(nodes, step.duration_s)
        elif step.background:
            duration_s = (
                step.count * step.every_s + _MARGIN_S if isinstance(step, steps.Publish) else math.inf
            )
            self._busy_s |= {node: max(self._busy_s[node], duration_s) for node in nodes}
        elif elapsed_s := getattr(step, "duration_s", 0) or getattr(step, "down_s", 0):
            # A background step may make no progress while its node's disk is faulty.
            self._busy_s = {
                node: busy_s if node in self._faulty_disks else busy_s - elapsed_s
                for node, busy_s in self._busy_s.items()
            }
            self._paused_s = {node: paused_s - elapsed_s for node, paused_s in self._paused_s.items()}


def _needs_healthy_disk(step: Step) -> bool:
    """Return whether `step`, or a later step that refers to it, fails if a write is slow or refused."""
    if isinstance(step, steps.Request):
        return step.status != 401
    if isinstance(step, steps.StartReader):
        return step.root is not None
    return isinstance(step, steps.Submit | steps.Cancel | steps.Repeat) or (
        isinstance(step, steps.Run) and step.label is not None
    )
