"""Validation that needs the whole scenario: node, label and guarantee names, settings, and size limits."""

import re
from collections.abc import Collection, Mapping, Sequence

from feedmesh.actors.settings import format_duration
from feedmesh.actors.settings.document import Document
from feedmesh.sim.checks import GUARANTEES
from feedmesh.sim.scenario import steps as verbs
from feedmesh.sim.scenario.limits import estimate_duration_s, get_max_duration_s
from feedmesh.sim.scenario.setup import NodeSetup, build_initial_setup, get_placeholder_url
from feedmesh.sim.scenario.steps import ALL, EVENT_PRODUCING_STEPS, OUTSIDE, RANDOM, Step
from feedmesh.sim.scenario.types import Scenario, StepPosition, walk_steps

# A million events use about 1 GB of trace for each node that receives them.
MAX_EVENTS = 1_000_000
# Prevents nested `repeat` steps from making a run effectively endless.
MAX_EXECUTED_STEPS = 1_000_000

# Its groups are a label and, optionally, a field of that label's event.
LABEL_PLACEHOLDER = re.compile(r"\{([^{}/]+?)(?:\.(ref|at)|/([^{}]+))?\}")


def check_references(
    scenario: Scenario,
    file: Document,
    settings: Mapping[str, Document],
    steps: Mapping[StepPosition, Document],
) -> None:
    """Raise `DocumentError` at the location of the first error in `file`, `settings` or `steps`."""
    setups = {
        name: build_initial_setup(scenario, name, get_placeholder_url, settings[name])
        for name in scenario.nodes
    }
    publishers = dict.fromkeys([*setups, *(setup.settings.node.name for setup in setups.values())])
    initial_settings = [setup.settings for setup in setups.values()]
    max_duration_s = get_max_duration_s(initial_settings)
    limit_text = f"the limit for this mesh is {format_duration(round(max_duration_s))}"
    labels: dict[str, Step] = {}
    for position, step in walk_steps(scenario.steps):
        document = steps[position]
        _check_nodes(step, document, scenario.nodes, publishers)
        _check_labels(step, document, labels)
        if isinstance(step, verbs.Expect) and (step.within_s or 0) > max_duration_s:
            raise document.get_nearest("within").make_error(
                f"`within` is longer than a run can last, so the step could never fail; {limit_text}"
            )
        if isinstance(step, verbs.Restart | verbs.Configure) and step.set:
            for setup in _apply_change(step.node, document.get_nearest("set"), setups, scenario):
                setups[setup.node] = setup
                publishers[setup.settings.node.name] = None
    _check_top_level_names(scenario, file)
    event_count, step_count = _count_events_and_steps(scenario.steps, len(scenario.nodes))
    if event_count > MAX_EVENTS:
        raise file.get_nearest("steps").make_error(
            f"the steps publish {event_count:,} events; the limit is {MAX_EVENTS:,}"
        )
    if step_count > MAX_EXECUTED_STEPS:
        raise file.get_nearest("steps").make_error(
            f"the scenario executes {step_count:,} steps; the limit is {MAX_EXECUTED_STEPS:,}"
        )
    final_settings = [setup.settings for setup in setups.values()]
    duration_s = estimate_duration_s(scenario, final_settings)
    if duration_s > max_duration_s:
        raise file.get_nearest("steps").make_error(
            f"the scenario lasts at least {format_duration(round(duration_s))}; {limit_text}"
        )


def _apply_change(
    node: str, change: Document, setups: Mapping[str, NodeSetup], scenario: Scenario
) -> list[NodeSetup]:
    for key in ("version", "command"):
        if key in change.entries:
            raise change.get_nearest(key).make_error(
                "`set` changes settings only; `upgrade` changes a node's version"
            )
    return [
        setup.apply_change(change, scenario, get_placeholder_url)
        for name, setup in setups.items()
        if node in (name, ALL, RANDOM)
    ]


def _check_nodes(step: Step, document: Document, nodes: Collection[str], publishers: Collection[str]) -> None:
    def check_node(name: str | None, location: Document, valid: Collection[str], *keywords: str) -> None:
        if name is not None and name not in valid and name not in keywords:
            raise location.make_unknown_name_error("node", name, [*valid, *keywords])

    if isinstance(step, verbs.NodeStep):
        check_node(step.node, document.get_nearest("node"), nodes, ALL, RANDOM)
    match step:
        case verbs.LinkStep():
            check_node(step.from_, document.get_nearest("from"), nodes, ALL, RANDOM)
            check_node(step.to, document.get_nearest("to"), nodes, ALL, RANDOM)
            if step.from_ == step.to and step.to in nodes:
                raise document.make_error(
                    f"`from` and `to` must be two different nodes, got `{step.to}` for both"
                )
        case verbs.Send():
            check_node(step.peer, document.get_nearest("peer"), nodes, ALL, RANDOM)
        case verbs.Request() | verbs.StartReader():
            check_node(step.from_, document.get_nearest("from"), nodes, OUTSIDE, ALL, RANDOM)
        case verbs.Expect():
            check_node(step.from_, document.get_nearest("from"), publishers, ALL, RANDOM)
            check_node(step.peer, document.get_nearest("peer"), nodes, ALL, RANDOM)
        case verbs.Partition():
            members = [name for group in step.groups for name in group]
            for name in members:
                check_node(name, document.get_nearest("groups"), nodes)
                if members.count(name) > 1:
                    raise document.make_error(f"`{name}` is listed twice in `groups`")
            if step.random and step.random > len(nodes):
                raise document.make_error(
                    f"`random` must be at most the node count ({len(nodes)}), got {step.random}"
                )


def _check_labels(step: Step, document: Document, labels: dict[str, Step]) -> None:
    def check_label(
        label: str | None, key: str, step_types: tuple[type[Step], ...], requirement: str
    ) -> None:
        if label is not None and label not in labels:
            raise document.get_nearest(key).make_unknown_name_error("label", label, labels)
        if label is not None and not isinstance(labels[label], step_types):
            raise document.get_nearest(key).make_error(
                f"`{label}` labels a `{labels[label].verb}` step, which has no {requirement}"
            )

    match step:
        case verbs.Expect():
            check_label(step.root, "root", EVENT_PRODUCING_STEPS, "event")
            check_label(step.parent, "parent", EVENT_PRODUCING_STEPS, "event")
            check_label(step.after, "after", (Step,), "time")
        case verbs.Submit() | verbs.Cancel() | verbs.Signal():
            check_label(step.run, "run", (verbs.Run,), "run")
        case verbs.StartReader():
            check_label(step.root, "root", EVENT_PRODUCING_STEPS, "event")
        case verbs.CancelWork():
            check_label(step.target, "target", (verbs.Run, verbs.Send, verbs.Remind), "run, task or reminder")
        case verbs.Request():
            for label, _, pointer in LABEL_PLACEHOLDER.findall(step.path):
                if pointer:
                    check_label(label, "path", (verbs.Request,), "response")
                else:
                    check_label(label, "path", EVENT_PRODUCING_STEPS, "event")
    if step.label in labels:
        raise document.get_nearest("as").make_error(
            f"the label `{step.label}` is already used by an earlier step"
        )
    if step.label is not None:
        labels[step.label] = step


def _check_top_level_names(scenario: Scenario, file: Document) -> None:
    by_node = scenario.violates if isinstance(scenario.violates, Mapping) else {}
    fault = scenario.extra_fault
    fault_nodes = [node for node in (fault.node, fault.to) if node] if fault else []
    for key, nodes in (("judge", scenario.judge or ()), ("violates", by_node), ("extraFault", fault_nodes)):
        for node in nodes:
            if node not in scenario.nodes:
                raise file.get_nearest(key).make_unknown_name_error("node", node, scenario.nodes)
    for _, guarantee in scenario.list_expected_violations():
        if guarantee not in GUARANTEES:
            raise file.get_nearest("violates").make_unknown_name_error("guarantee", guarantee, GUARANTEES)


def _count_events_and_steps(steps: Sequence[Step], node_count: int) -> tuple[int, int]:
    """Return the number of events published and of steps executed, with each `repeat` multiplied out."""
    event_count = step_count = 0
    for step in steps:
        step_count += 1
        if isinstance(step, verbs.Repeat):
            inner_event_count, inner_step_count = _count_events_and_steps(step.steps, node_count)
            event_count += step.times * inner_event_count
            step_count += step.times * max(inner_step_count, 1)
        elif isinstance(step, EVENT_PRODUCING_STEPS):
            count = step.count if isinstance(step, verbs.Publish | verbs.Audit) else 1
            if isinstance(step, verbs.Send) and step.peer == ALL:
                count = node_count - 1
            event_count += count * (node_count if step.node == ALL else 1)
    return event_count, step_count
