"""Loads a scenario from a file, a bundled name or a dict. Errors in a file include the line number."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace as replace_fields

from feedmesh.actors.settings.document import (
    MAX_DOCUMENT_BYTES,
    Document,
    DocumentError,
    build_document,
    convert,
    read_document,
)
from feedmesh.actors.settings.document.converter import get_fields
from feedmesh.actors.settings.types import Name, Section
from feedmesh.sim.scenario.extra_fault import ExtraFault
from feedmesh.sim.scenario.library import find_bundled
from feedmesh.sim.scenario.node_limits import NodeLimits
from feedmesh.sim.scenario.references import check_references
from feedmesh.sim.scenario.scalars import PARSERS
from feedmesh.sim.scenario.steps import ALL, OUTSIDE, RANDOM, VERBS, Latency, Repeat, Step, Version
from feedmesh.sim.scenario.types import FEEDMESH, NodeSpec, Scenario, ScenarioError, Source, StepPosition

# A full mesh has a link per ordered pair of nodes, and one process can simulate about 10,000 links in
# reasonable time.
MAX_NODES = 100
# The largest integer that JSON parsers represent exactly.
MAX_SEED = 2**53

_RESERVED_NAMES = (ALL, RANDOM, OUTSIDE, "localhost", "127.0.0.1")
_EMPTY_DOCUMENT = Document({}, "")


class Network(Section, frozen=True):
    latency: Latency = Scenario.latency
    split: bool = False


class ScenarioFile(Section, frozen=True, kw_only=True):
    """The top level of a scenario file."""

    name: str | None = None
    about: str = ""
    seed: Annotated[int, Meta(ge=-MAX_SEED, le=MAX_SEED)] = Scenario.seed
    defaults: Document = _EMPTY_DOCUMENT
    network: Network = Network()
    limits: NodeLimits = NodeLimits()
    nodes: Annotated[int, Meta(ge=1)] | tuple[Name, ...] | dict[Name, Document]
    steps: tuple[Document, ...] = ()
    judge: tuple[Name, ...] | None = None
    violates: tuple[str, ...] | dict[Name, tuple[str, ...]] = ()
    extra_fault: ExtraFault | None = None


class NodeKeys(Section, frozen=True):
    """The keys of a node in a scenario that are not node settings."""

    version: Version = FEEDMESH
    peers: tuple[Name, ...] | None = None
    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None


def load_scenario(source: str | PathLike[str] | Mapping[str, Any]) -> Scenario:
    """Load a YAML or JSON file, the bundled scenario of that name, or a dict. Raises `ScenarioError`."""
    if not isinstance(source, str | PathLike | Mapping):
        raise ScenarioError(
            f"a scenario must be a path, a bundled scenario's name or a dict, got {type(source).__name__}. "
            "Write simulate(scenario, app=app) to run an app, and @given(scenarios()) to draw scenarios"
        )
    if not isinstance(source, Mapping):
        path = _resolve_path(source)
        return parse_scenario(read_file(path), str(path))
    try:
        return _build_scenario(build_document(source, "scenario"), Scenario.name, {})
    except DocumentError as error:
        raise ScenarioError(str(error)) from None


def _resolve_path(source: str | PathLike[str]) -> Path:
    if source == "":  # such as an unset shell variable; `Path("")` would be the current directory
        raise ScenarioError("the name of a scenario is empty")
    try:
        Path(source).stat()  # `exists` would hide the cause of an error
    except FileNotFoundError:
        return find_bundled(str(source))
    except (OSError, ValueError) as error:
        raise ScenarioError(f"{source}: {getattr(error, 'strerror', error)}") from None
    return Path(source)


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise ScenarioError(f"{path}: {error.strerror}") from None


def parse_scenario(data: bytes, file: str) -> Scenario:
    line_numbers: dict[StepPosition, int] = {}
    try:
        scenario = _build_scenario(read_document(data, file), Path(file).stem, line_numbers)
    except DocumentError as error:
        raise ScenarioError(str(error)) from None
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    return replace(scenario, source=Source(file, re.sub("\r\n?", "\n", text), line_numbers))


def _build_scenario(document: Document, default_name: str, line_numbers: dict[StepPosition, int]) -> Scenario:
    file = convert(document, ScenarioFile, PARSERS)
    convert(file.defaults, dict[str, Document])
    nodes = _parse_nodes(file, document.get_nearest("nodes"))
    step_documents: dict[StepPosition, Document] = {}
    scenario = Scenario(
        name=file.name or default_name,
        about=file.about.strip(),
        seed=file.seed,
        defaults=_to_builtins(file.defaults.drop_keys(*get_fields(NodeKeys))) or {},
        latency=file.network.latency,
        split=file.network.split,
        limits=file.limits,
        nodes={name: parse_node_spec(node_document, file.defaults) for name, node_document in nodes.items()},
        steps=_parse_steps(file.steps, (), step_documents),
        judge=file.judge,
        violates=file.violates,
        extra_fault=file.extra_fault,
    )
    settings = {
        n: file.defaults.merge_with(node_document).drop_keys("version", "command")
        for n, node_document in nodes.items()
    }
    check_references(scenario, document, settings, step_documents)
    line_numbers.update((position, step.line or 0) for position, step in step_documents.items())
    return scenario


def _parse_nodes(file: ScenarioFile, document: Document) -> dict[str, Document]:
    count = file.nodes if isinstance(file.nodes, int) else len(file.nodes)
    if not 1 <= count <= MAX_NODES:
        raise document.make_error(f"a scenario must have 1 to {MAX_NODES} nodes, got {count}")
    names = [f"n{n + 1}" for n in range(count)] if isinstance(file.nodes, int) else list(file.nodes)
    for name in names:
        if name in _RESERVED_NAMES:
            raise document.get_nearest(name).make_error(f"`{name}` is reserved and cannot be a node name")
        if names.count(name) > 1:
            raise document.make_error(f"`{name}` is listed twice")
    for name, other in combinations(names, 2):
        if name.split() == other.split():  # event summaries collapse whitespace in peer names
            raise document.make_error(f"`{name}` and `{other}` differ only in whitespace")
    return file.nodes if isinstance(file.nodes, dict) else dict.fromkeys(names, _EMPTY_DOCUMENT)


def parse_node_spec(document: Document, defaults: Document = _EMPTY_DOCUMENT) -> NodeSpec:
    """Parse one node, or raise `DocumentError`. Its settings are validated later, in `setup.py`."""
    convert(document, dict[str, Document])
    merged = defaults.merge_with(document)
    keys = convert(
        merged.drop_keys(*(key for key in merged.entries if key not in get_fields(NodeKeys))), NodeKeys
    )
    return NodeSpec(
        keys.version, keys.peers, _to_builtins(document.drop_keys(*get_fields(NodeKeys))) or {}, keys.command
    )


def _parse_steps(
    documents: tuple[Document, ...],
    parent_position: StepPosition,
    step_documents: dict[StepPosition, Document],
) -> tuple[Step, ...]:
    return tuple(
        _parse_step(step, (*parent_position, index), step_documents) for index, step in enumerate(documents)
    )


def _parse_step(
    document: Document, position: StepPosition, step_documents: dict[StepPosition, Document]
) -> Step:
    """Parse one step, and store its arguments, with any shorthand expanded, in `step_documents[position]`."""
    verb = _parse_verb(document)
    step_type, arguments = VERBS[verb], document.get_nearest(verb)
    if not isinstance(arguments.value, dict):
        if step_type.shorthand_field is None:
            needed = ", ".join(
                f"{key}: ..." for key, field in get_fields(step_type).items() if field.required
            )
            raise arguments.make_error(f"expected a mapping, such as {{{needed}}}")
        if verb == "heal" and arguments.value != ALL:
            raise arguments.make_error(
                f"expected `all`, or {{from: ..., to: ...}}, got {arguments.text!r:.60}"
            )
        if verb == "partition" and not all(group.items for group in arguments.items):
            raise arguments.make_error("each group must be a list of nodes, as in [[a], [b, c]]")
        arguments = replace_fields(arguments, value={step_type.shorthand_field: arguments})
    # `as` and `background` may be siblings of the verb, or among its arguments.
    arguments = replace_fields(arguments, value=arguments.entries | document.drop_keys(verb).entries)
    step_documents[position] = replace_fields(arguments, line=document.line)
    if step_type is Repeat and (inner := arguments.get("steps")):
        steps = _parse_steps(convert(inner, tuple[Document, ...]), position, step_documents)
        emptied = arguments.merge_with(
            replace_fields(arguments, value={"steps": replace_fields(inner, value=[])})
        )
        return replace_fields(convert(emptied, Repeat), steps=steps)
    step = convert(arguments, step_type, PARSERS)
    return replace_fields(step, set=_to_builtins(change)) if (change := arguments.get("set")) else step


def _parse_verb(document: Document) -> str:
    if not document.entries:
        raise document.make_error("a step is a verb and its arguments, such as `wait: 10s`")
    verbs = [key for key in document.entries if key not in get_fields(Step)]
    if not verbs:
        raise document.make_error("this step has no verb")
    known = [verb for verb in verbs if verb in VERBS]
    if not known:
        raise document.get_nearest(verbs[0]).make_unknown_name_error("step", verbs[0], VERBS)
    for other in verbs:
        if other == known[0]:
            continue
        if other in get_fields(VERBS[known[0]]):
            raise document.get_nearest(other).make_error(
                f"`{other}` belongs inside `{known[0]}`: indent it further"
            )
        if other in VERBS:
            raise document.get_nearest(other).make_error(
                f"a step must have only one verb: start `{other}` with its own `- `"
            )
        raise document.make_unknown_key_error(other, get_fields(Step))
    return known[0]


def _to_builtins(document: Document) -> Any:
    """Convert `document` to builtin types, but keep a name such as `007` or `1.10` as its original text."""
    if isinstance(document.value, dict):
        return {key: _to_builtins(child) for key, child in document.value.items()}
    if isinstance(document.value, list):
        return [_to_builtins(child) for child in document.value]
    keeps_text = document.text != str(document.value) and re.fullmatch(r"[\d.]+", document.text or "")
    return document.text if keeps_text else document.value
