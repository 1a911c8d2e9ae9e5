"""Finds scenarios that cannot run on real processes, and applies a subject file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from feedmesh.actors.settings.document import DocumentError, build_document, read_document
from feedmesh.actors.settings.types import AgentSettings
from feedmesh.sim.real.adapt import STATUS
from feedmesh.sim.real.features import Feature, Features, detect_features, find_route_feature
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import FEEDMESH, Scenario, ScenarioError, steps, walk_steps
from feedmesh.sim.scenario.load import parse_node_spec, read_file
from feedmesh.sim.scenario.node_limits import NodeLimits
from feedmesh.sim.scenario.setup import build_initial_setup, get_placeholder_url

# Each node uses two processes and 80 MB, and each pair of nodes uses two ports.
MAX_NODES = 20

_WORK_STEP_TYPES = (
    *(steps.Message, steps.Remind, steps.Run, steps.Signal),
    *(steps.Submit, steps.Cancel, steps.CancelWork),
)
_STEP_FEATURES = {steps.Send: Feature.TASKS, steps.Pull: Feature.SUBSCRIPTIONS, steps.Audit: Feature.AUDIT}


def get_command_nodes(scenario: Scenario) -> list[str]:
    """Return the names of the nodes that run an external command."""
    return [node for node, spec in scenario.nodes.items() if spec.command]


def find_unsupported_reason(
    scenario: Scenario, *, allow_commands: bool = False, features: Features | None = None
) -> str | None:
    """Return why `scenario` cannot run on real processes, or `None` if it can.

    Without `features`, each allowed command is started once to detect them. Raises `ScenarioError` if it fails.
    """
    return next(_iter_unsupported_reasons(scenario, allow_commands, features), None)


def estimate_duration_s(scenario: Scenario) -> float:
    """Return how long `scenario` takes in simulation, with feedmesh in place of each command."""
    return simulate(_remove_commands(scenario)).simulated_seconds


def _remove_commands(scenario: Scenario) -> Scenario:
    return replace(
        scenario, nodes={node: replace(spec, command=None) for node, spec in scenario.nodes.items()}
    )


def _iter_unsupported_reasons(
    scenario: Scenario, allow_commands: bool, features: Features | None
) -> Iterator[str]:
    source = scenario.source
    name = source.file if source else scenario.name
    command_nodes = get_command_nodes(scenario)
    if scenario.extra_fault:
        yield f"{name}: `extraFault` is not supported with --real: its instant is not repeatable"
    if scenario.limits != NodeLimits():
        yield f"{name}: `limits` is not supported with --real: a process has its built-in limits"
    if len(scenario.nodes) > MAX_NODES:
        yield f"{name}: --real supports at most {MAX_NODES} nodes, got {len(scenario.nodes)}"
    for node in command_nodes if not allow_commands else ():
        program = " ".join(scenario.nodes[node].command or ())
        yield f"{name}: `{node}` would run `{program}`; add --allow-commands if you trust this command"
    for node in command_nodes:
        if not _ever_runs_feedmesh(scenario, node):
            yield f"{name}: `{node}` has both a `command` and a model's `version`; remove one of them"
    features = detect_features(scenario) if features is None else features
    has_announcements = any(isinstance(step, steps.Announce) for _, step in walk_steps(scenario.steps))
    for position, step in walk_steps(scenario.steps):
        if reason := _find_unsupported_step_reason(step, command_nodes, features, has_announcements):
            location = f"{name}:{source.lines[position]}" if source else name
            yield f"{location}: `{step.verb}` is not supported with --real: {reason}"
    yield from (f"{name}: {reason}" for reason in _iter_unsupported_settings(scenario, features))


def _iter_unsupported_settings(scenario: Scenario, features: Features) -> Iterator[str]:
    echo_nodes = dict(scenario.nodes)
    for node in get_command_nodes(scenario):
        setup = build_initial_setup(scenario, node, get_placeholder_url)
        if setup.settings.workflows or setup.consumers:
            yield f"`{node}` has a `command`, so it cannot have `workflows` or `consumers`"
        if any(agent.subscriptions for agent in setup.settings.agents.values()):
            yield from _require_feature(
                Feature.SUBSCRIPTIONS, features, f"`{node}` has `subscriptions`, but "
            )
        if any(it.session_idle_s != AgentSettings().session_idle_s for it in setup.settings.agents.values()):
            yield f"`{node}` has a `command`, so it need not support `sessionIdle`"
        if setup.settings.events.history:
            yield from _require_feature(Feature.HISTORY, features, f"`{node}` has a `history`, but ")
        if any(script.steps for script in setup.scripts.values()):
            yield from _require_feature(Feature.PUBLISH, features, f"an agent of `{node}` has `steps`, but ")
        if setup.scripts:
            settings = scenario.nodes[node].settings
            agents = settings.get("agents") or {}
            echo_agents = {
                it: {**(agents.get(it) or {}), "takes": "1ms", "fails": False} for it in setup.scripts
            }
            echo_nodes[node] = replace(
                scenario.nodes[node], settings={**settings, "agents": {**agents, **echo_agents}}
            )
    # The simulator shows whether the scenario depends on what its scripted agents do.
    if (
        echo_nodes != scenario.nodes
        and not simulate(_remove_commands(replace(scenario, nodes=echo_nodes))).passed
        and simulate(_remove_commands(scenario)).passed
    ):
        yield "it needs an agent that takes time or fails, and a command node has only echo agents"


def _require_feature(feature: Feature | None, features: Features, prefix: str = "") -> Iterator[str]:
    if feature and feature not in features:
        yield f"{prefix}the command does not serve {feature}"


def _find_unsupported_step_reason(
    step: steps.Step, command_nodes: Sequence[str], features: Features, has_announcements: bool
) -> str | None:
    if isinstance(step, steps.StartReader) and step.websocket:
        return "the relay between the processes does not forward a WebSocket"
    if not command_nodes or not isinstance(step, steps.NodeStep):
        return None
    is_status_converted = has_announcements and Feature.PUBLISH not in features
    if is_status_converted and isinstance(step, steps.Expect) and STATUS in (step.kind, step.type):
        return f"without {Feature.PUBLISH}, `status` events are announcements, so this would count both"
    if step.node not in (*command_nodes, steps.ALL, steps.RANDOM):
        return None
    if isinstance(step, steps.Skew):
        return "the simulator cannot set a command node's clock"
    if isinstance(step, steps.DiskFault):
        return "the simulator cannot reach a command node's database"
    if isinstance(step, _WORK_STEP_TYPES):
        return "a command node is given no workflows, channels, reminders or long tasks"
    return next(_require_feature(_find_step_feature(step), features), None)


def _find_step_feature(step: steps.Step) -> Feature | None:
    match step:
        case steps.Publish() if (step.kind, step.type, step.agent) != (STATUS, STATUS, None):
            return Feature.PUBLISH
        case steps.Request() if step.body is not None or step.method not in (None, "GET") or step.label:
            return find_route_feature(step.path)  # Later steps may depend on its effect or its response.
    return _STEP_FEATURES.get(type(step))


def _ever_runs_feedmesh(scenario: Scenario, node: str) -> bool:
    upgraded = {
        s.node for _, s in walk_steps(scenario.steps) if isinstance(s, steps.Upgrade) and s.to == FEEDMESH
    }
    return scenario.nodes[node].version == FEEDMESH or bool(upgraded & {node, steps.ALL, steps.RANDOM})


def _select_subject_nodes(scenario: Scenario) -> list[str]:
    """Return the nodes that a port replaces. Its clock cannot be set, so it follows the skewed nodes if it can."""
    nodes = [node for node in scenario.nodes if _ever_runs_feedmesh(scenario, node)]
    skewed_nodes = {step.node for _, step in walk_steps(scenario.steps) if isinstance(step, steps.Skew)}
    return [node for node in nodes if node not in skewed_nodes] or nodes


def apply_subject_file(scenario: Scenario, path: Path) -> Scenario:
    """Replace each feedmesh node with the node that the file at `path` describes. Raises `ScenarioError`."""
    try:
        document = read_document(read_file(path), str(path))
        if not parse_node_spec(document).command:
            raise document.make_error('a subject needs a command, such as `command: [my-node, "{config}"]`')
        for key in ("version", "peers"):
            if entry := document.get(key):
                raise entry.make_error("this key can be set only in the scenario")
        nodes = dict(scenario.nodes)
        for node in _select_subject_nodes(scenario):
            build_initial_setup(
                scenario, node, get_placeholder_url, document.drop_keys("command")
            )  # validates
            subject = parse_node_spec(document.merge_with(build_document(nodes[node].settings, node)))
            nodes[node] = replace(nodes[node], command=subject.command, settings=subject.settings)
    except DocumentError as error:
        raise ScenarioError(str(error)) from None
    return replace(scenario, nodes=nodes)
