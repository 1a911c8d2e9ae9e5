"""Serializes a scenario to compact YAML, with shorthand forms and without default values."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from feedmesh.actors.settings.document.converter import get_fields
from feedmesh.sim.scenario.extra_fault import ExtraFault
from feedmesh.sim.scenario.node_limits import NodeLimits
from feedmesh.sim.scenario.scalars import serialize_duration, serialize_latency
from feedmesh.sim.scenario.steps import Latency, Repeat, Step
from feedmesh.sim.scenario.types import FEEDMESH, NodeSpec, Scenario, Source, StepPosition

_WIDTH = 100
# Strings that every YAML version parses as strings when unquoted. Other values are written as JSON.
_PLAIN_SCALAR = re.compile(r"(?:[A-Za-z/][\w/.-]*(?: [\w/.-]+)*|-?(?:\d+(?:ms|[dhms])(?:\.\.)?)+)", re.ASCII)
_KEYWORDS = frozenset(("true", "false", "null", "yes", "no", "on", "off", "y", "n"))


def dump_scenario(scenario: Scenario) -> str:
    """Return YAML text that loads into a scenario equal to `scenario`."""
    return _build_source(scenario).text


def ensure_source(scenario: Scenario) -> Scenario:
    """Return `scenario` with `source` set, generating the YAML if it was built in Python."""
    return scenario if scenario.source else replace(scenario, source=_build_source(scenario))


def format_step(step: Step) -> str:
    """Format `step` on one line, such as `publish: {node: a, count: 5}`."""
    arguments = _get_arguments(step)
    if list(arguments) == [step.shorthand_field] and (step.verb != "heal" or not arguments):
        return f"{step.verb}: {format_flow_yaml(arguments[str(step.shorthand_field)])}"
    return f"{step.verb}: {format_flow_yaml(arguments) if arguments else 'all'}"


def format_flow_yaml(value: object) -> str:
    """Format `value` in YAML's single-line flow style."""
    if isinstance(value, Latency):
        return format_flow_yaml(serialize_latency(value))
    if isinstance(value, Mapping):
        return (
            "{"
            + ", ".join(f"{format_flow_yaml(key)}: {format_flow_yaml(item)}" for key, item in value.items())
            + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_flow_yaml, value)) + "]"
    if isinstance(value, str) and _PLAIN_SCALAR.fullmatch(value) and value.lower() not in _KEYWORDS:
        return value
    return json.dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())


def _get_arguments(step: Step | ExtraFault | NodeLimits) -> dict[str, Any]:
    arguments = {}
    for key, field in sorted(get_fields(type(step)).items(), key=lambda entry: entry[0] in get_fields(Step)):
        value = getattr(step, field.name)
        default = field.default_factory() if callable(field.default_factory) else field.default
        if value != default and key != "steps":
            arguments[key] = serialize_duration(value) if field.name.endswith("_s") else value
    return arguments


def _build_source(scenario: Scenario) -> Source:
    output_lines = [
        f"name: {format_flow_yaml(scenario.name)}",
        *_format_about(scenario.about),
        f"seed: {scenario.seed}",
    ]
    if scenario.defaults:
        output_lines += _format_block("defaults", scenario.defaults, "")
    if network := {
        key: value
        for key in ("latency", "split")
        if (value := getattr(scenario, key)) != getattr(Scenario, key)
    }:
        output_lines.append(f"network: {format_flow_yaml(network)}")
    if limits := _get_arguments(scenario.limits):
        output_lines.append(f"limits: {format_flow_yaml(limits)}")
    nodes = {name: _node_to_dict(spec) for name, spec in scenario.nodes.items()}
    if any(nodes.values()):
        output_lines += [
            "nodes:",
            *(line for name, node in nodes.items() for line in _format_block(name, node, "  ")),
        ]
    else:
        output_lines.append(f"nodes: {format_flow_yaml(list(nodes))}")
    if scenario.judge is not None:
        output_lines.append(f"judge: {format_flow_yaml(scenario.judge)}")
    if scenario.violates:
        output_lines.append(f"violates: {format_flow_yaml(scenario.violates)}")
    if scenario.extra_fault:
        output_lines.append(f"extraFault: {format_flow_yaml(_get_arguments(scenario.extra_fault))}")
    line_numbers: dict[StepPosition, int] = {}
    _write_steps(scenario.steps, (), "", output_lines, line_numbers)
    return Source(f"{scenario.name}.yaml", "\n".join(output_lines) + "\n", line_numbers)


def _format_about(about: str) -> list[str]:
    if len(about) > _WIDTH and about.isprintable() and about == " ".join(about.split()):
        wrapped = textwrap.wrap(about, _WIDTH, break_long_words=False, break_on_hyphens=False)
        return ["about: >-", *(f"  {line}" for line in wrapped)]
    return [f"about: {format_flow_yaml(about)}"] if about else []


def _node_to_dict(spec: NodeSpec) -> dict[str, Any]:
    version = None if spec.version == FEEDMESH else spec.version
    keys = {"version": version, "peers": spec.peers, "command": spec.command}
    return {key: value for key, value in keys.items() if value is not None} | dict(spec.settings)


def _format_block(key: str, value: object, indent: str) -> list[str]:
    """Format `key: value` on one line if it fits in `_WIDTH`, otherwise with one line per entry."""
    start = f"{indent}{format_flow_yaml(key)}:"
    if not isinstance(value, Mapping) or len(start) + len(format_flow_yaml(value)) <= _WIDTH:
        return [start if value == {} and indent == "  " else f"{start} {format_flow_yaml(value)}"]
    return [
        start,
        *(line for name, item in value.items() for line in _format_block(name, item, indent + "  ")),
    ]


def _write_steps(
    steps: Sequence[Step],
    parent_position: StepPosition,
    indent: str,
    output_lines: list[str],
    line_numbers: dict[StepPosition, int],
) -> None:
    output_lines.append(f"{indent}steps:" if steps else f"{indent}steps: []")
    for index, step in enumerate(steps):
        line_numbers[*parent_position, index] = len(output_lines) + 1
        if isinstance(step, Repeat):
            inner_indent = indent + " " * 6
            output_lines.append(f"{indent}  - repeat:")
            output_lines += [
                f"{inner_indent}{key}: {format_flow_yaml(value)}"
                for key, value in _get_arguments(step).items()
            ]
            _write_steps(step.steps, (*parent_position, index), inner_indent, output_lines, line_numbers)
        else:
            output_lines.append(f"{indent}  - {format_step(step)}")
