"""Tests of document parsing, conversion to typed values, size limits and error messages."""

import json
from typing import Annotated, Any, Literal

import pytest
from msgspec import Meta, Struct

from feedmesh.actors.settings import Seconds
from feedmesh.actors.settings.document import (
    MAX_DOCUMENT_BYTES,
    Document,
    DocumentError,
    build_document,
    convert,
    read_document,
)


class Member(Struct, rename="camel"):
    ring_size: Annotated[int, Meta(ge=1)] = 10
    peers: tuple[str, ...] = ()
    mode: Literal["drop", "reset"] = "drop"
    on: bool = True


class Step(Struct):
    wait: Seconds | None = None
    stop: str | Member | None = None
    count: int | None = None


class SampleScenario(Struct):
    name: str
    nodes: dict[str, Member] | list[str] | int = 0
    steps: Annotated[tuple[Step, ...], Meta(max_length=3)] = ()
    extra: Any = None


CANONICAL_YAML = """\
name: café
nodes:
  "1": {ringSize: 5, peers: ["007"]}
  "007": {ringSize: 5, peers: ["1"], "on": false}
  c: {}
steps:
  - wait: 90
  - stop: "1"
"""
EXPECTED = SampleScenario(
    "café",
    {"1": Member(5, ("007",)), "007": Member(5, ("1",), on=False), "c": Member()},
    (Step(wait=90), Step(stop="1")),
)
INFORMAL_YAML = """\
---
# a comment
name: café   # another
nodes:
  1: &small {ringSize: 5, peers: [007]}
  007:
    <<: *small
    peers: [1]
    on: no
  c:

steps:
- wait: 1m30s
- stop: 1
---
"""


def read_scenario(text):
    return convert(
        read_document(text if isinstance(text, bytes) else text.encode(), "f.yaml"), SampleScenario
    )


@pytest.mark.parametrize(
    "data",
    [
        CANONICAL_YAML,
        INFORMAL_YAML,
        CANONICAL_YAML.encode("utf-8-sig"),
        CANONICAL_YAML.encode("utf-16"),
        INFORMAL_YAML.replace("\n", "\r\n"),
        json.dumps(read_document(CANONICAL_YAML.encode(), "").to_builtins(), indent="\t"),
        json.dumps(read_document(CANONICAL_YAML.encode(), "").to_builtins(), separators=(",", ":")),
    ],
    ids=["canonical", "informal", "BOM", "UTF-16", "CRLF", "JSON with tabs", "compact JSON"],
)
def test_encoding_and_syntax_variants_parse_to_the_same_value(data):
    assert read_scenario(data) == EXPECTED


def test_python_data_converts_like_a_file():
    data = {"name": 1, "nodes": {1: None}, "steps": [{"wait": "2s", "count": None}]}
    assert convert(build_document(data, "dict"), SampleScenario) == SampleScenario(
        "1", {"1": Member()}, (Step(wait=2),)
    )


def test_json_surrogate_pair_decodes_to_one_character():
    assert read_scenario(json.dumps({"name": "😀"})).name == "😀"


@pytest.mark.parametrize(("text", "nodes"), [("3", 3), ("[a, 2]", ["a", "2"]), ("{a: }", {"a": Member()})])
def test_union_is_resolved_by_mapping_list_or_scalar(text, nodes):
    assert read_scenario(f"name: x\nnodes: {text}").nodes == nodes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "steps:\n- wait: 1\n  wait: 2",
            "f.yaml:4: steps[0]: `wait` is given twice in this mapping, first on line 3",
        ),
        ("nodes: {1: , '1': }", "f.yaml:2: nodes: `1` is given twice"),
        ("steps:\n- wiat: 1", "f.yaml:3: steps[0]: unknown key `wiat`; did you mean `wait`?"),
        (
            "nodes:\n a:\n  ring_size: 1",
            "f.yaml:4: nodes.a: unknown key `ring_size`; did you mean `ringSize`?",
        ),
        ("zzz: 1", "f.yaml:2: unknown key `zzz`; the choices are name, nodes, steps, extra"),
        ("nodes: {a: {mode: rest}}", "nodes.a.mode: unknown value `rest`; did you mean `reset`?"),
        ("steps:\n- wait: 1:30", "f.yaml:3: steps[0].wait: '1:30' is not a duration: write seconds (90), or"),
        ("steps:\n- count:", "f.yaml:3: steps[0].count: needs a value"),
        ("steps:\n- count: many", "steps[0].count: expected a whole number, got text"),
        ("steps:\n- count: true", "steps[0].count: expected a whole number"),
        ("steps:\n- count: 10.000", "steps[0].count: '10.000' may be 10 or 10000; write one of those"),
        ("extra: [::1]:18800", "put quotes around text that starts with `[`"),
        ("```", "f.yaml:2: the file contains a Markdown code fence: remove the lines that start with ```"),
        ("extra: @home", "f.yaml:2: text that starts with `@`, `%` or a backtick needs quotes"),
        ('extra: "\\UFFFFFFFF"', "f.yaml: not valid YAML"),
        ("nodes: {a: {ringSize: 0}}", "nodes.a.ringSize: expected a whole number >= 1"),
        ("nodes: {a: {peers: b}}", "nodes.a.peers: expected a list, such as [a, b]"),
        ("steps: [{}, {}, {}, {}]", "f.yaml:2: steps: expected a list of length <= 3"),
        ("nodes:\n\ta: 1", "f.yaml:3: YAML is indented with spaces, not tabs"),
        ("nodes:\n  a:\xa01\n  b: 2", "f.yaml:3: a no-break space"),
        ("nodes: [a\nsteps: []", "flow sequence from line 2"),
        ("---\nname: y", "f.yaml:3: a second document"),
        ('"\\e[31m": 1', "unknown key `\\x1b[31m`"),
    ],
)
def test_error_names_the_cause_and_line(text, message):
    with pytest.raises(DocumentError) as raised:
        read_scenario(f"name: x\n{text}")
    assert message in str(raised.value)


def test_yaml_1_1_sexagesimal_number_is_not_a_duration():
    with pytest.raises(DocumentError, match="not a duration"):
        read_scenario("%YAML 1.1\n---\nname: x\nsteps: [{wait: 1:30}]")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "`name` is missing"),
        (b"[]", "expected a mapping"),
        (b"a: \xe9", "not UTF-8"),
        (b"%YAML 1.3\n---", "not valid YAML"),
    ],
)
def test_empty_non_mapping_or_undecodable_file_is_rejected(data, message):
    with pytest.raises(DocumentError, match=message):
        read_scenario(data)


@pytest.mark.parametrize(
    "line",
    [
        "name: *hunter2",
        "name: !hunter2",
        "name: !a!hunter2",
        "name: hunter2: x",
        "{name:hunter2}",
        "name: [hunter2]",
        'name: "hunter2',
        "{name: x, nodes: hunter2}",
    ],
)
def test_an_error_does_not_quote_what_may_be_a_secret(line):
    with pytest.raises(DocumentError) as raised:
        read_scenario(line)
    assert "hunter2" not in str(raised.value)


def make_alias_bomb(levels):
    lines = [f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]" for n in range(levels)]
    return "\n".join(["l0: &l0 lol", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (MAX_DOCUMENT_BYTES + 1), "limit of 1 MiB"),
        (make_alias_bomb(30), "limit of 1 MiB"),
        ("&a [*a]", "64 levels"),
        ("[" * 70 + "]" * 70, "64 levels"),
        ("- " * 5000 + "x", "64 levels"),
    ],
    ids=["bytes", "aliases", "a cycle", "deep", "very deep"],
)
def test_document_over_size_or_depth_limit_is_rejected(text, message):
    with pytest.raises(DocumentError, match=message):
        read_document(text.encode(), "f.yaml")


def test_cyclic_python_data_is_rejected():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(DocumentError, match="64 levels"):
        build_document(cycle, "dict")


def test_error_can_be_located_at_any_path():
    document = read_document(CANONICAL_YAML.encode(), "f.yaml")
    error = document.get_nearest("steps", 1, "stop").make_unknown_name_error("node", "codr", ["coder", "b"])
    assert str(error) == "f.yaml:8: steps[1].stop: unknown node `codr`; did you mean `coder`?"
    assert str(document.get_nearest("steps", 0, "absent").make_error("no")) == "f.yaml:7: steps[0]: no"


def test_merge_preserves_source_lines_and_replaces_lists():
    base = read_document(b"a:\n  ringSize: 0\n  peers: [x]", "base.yaml")
    merged = base.merge_with(read_document(b"a: {peers: [y]}", "over.yaml"))
    assert merged.to_builtins() == {"a": {"ringSize": 0, "peers": ["y"]}}
    with pytest.raises(DocumentError, match=r"base\.yaml:2"):
        convert(merged, dict[str, Member])


def test_convert_supports_unconverted_documents_and_custom_scalar_parsers():
    document = read_document(b"[1+2j, {a: 1}]", "f.yaml")
    number, rest = convert(document, tuple[complex, Document], {complex: complex})
    assert (number, rest.path) == (1 + 2j, "[1]")
