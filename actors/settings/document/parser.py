"""Parses YAML text into a `Document`. JSON is parsed as a subset of YAML 1.2."""

import re

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from feedmesh.actors.events.envelope import replace_lone_surrogates
from feedmesh.actors.settings.document.tree import MAX_DEPTH, Document, DocumentError, check_size, join_path

_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = {_TAG + name for name in ("null", "bool", "int", "float")}


def parse_yaml(data: bytes, source: str) -> Document:
    file_location = Document(None, source)
    check_size(file_location, len(data), depth=0)
    yaml = YAML(typ="safe", pure=True)
    yaml.composer.warn_double_anchors = False
    try:
        roots = [root for root in yaml.compose_all(data) if root.value != ""]
    except ReaderError as error:
        raise file_location.make_error(
            f"not UTF-8 text: {error.reason}, at offset {error.position}"
        ) from None
    except MarkedYAMLError as error:
        raise _make_syntax_error(error, data, source) from None
    except RecursionError:
        raise file_location.make_error(f"nested more than {MAX_DEPTH} levels deep") from None
    except ValueError, OverflowError, AssertionError:  # these errors have no line number
        raise file_location.make_error(
            "not valid YAML; check its `\\U` escapes and its `%YAML` line"
        ) from None
    if not roots:
        return file_location
    if len(roots) > 1:
        raise Document(None, source, _get_line_number(roots[1])).make_error(
            "a second document starts here; keep only one"
        )
    _check_expanded_size(roots[0], file_location, {}, depth=0)
    return _convert_node(roots[0], Document(None, source, _get_line_number(roots[0])), yaml)


def _check_expanded_size(
    node: Node, file_location: Document, size_cache: dict[int, tuple[int, int]], depth: int
) -> tuple[int, int]:
    """Check and return the size and height of `node` with its aliases expanded, without expanding them."""
    check_size(file_location, 0, depth)
    if id(node) not in size_cache:
        if isinstance(node, ScalarNode):
            size_cache[id(node)] = 1 + len(node.value), 0
        else:
            children = node.value if isinstance(node, SequenceNode) else [n for kv in node.value for n in kv]
            child_sizes = [
                _check_expanded_size(child, file_location, size_cache, depth + 1) for child in children
            ]
            size_cache[id(node)] = (
                1 + sum(s for s, _ in child_sizes),
                1 + max((h for _, h in child_sizes), default=0),
            )
    check_size(file_location, *size_cache[id(node)])
    return size_cache[id(node)]


def _convert_node(node: Node, location: Document, yaml: YAML) -> Document:
    source, line, path = location.source, location.line, location.path
    if not str(node.tag).startswith(_TAG):
        raise location.make_error("text that starts with `!` needs quotes")
    if isinstance(node, MappingNode):
        return Document(_convert_entries(node, location, yaml), source, line, path)
    if isinstance(node, SequenceNode):
        items = [
            _convert_node(item, Document(None, source, _get_line_number(item), join_path(path, index)), yaml)
            for index, item in enumerate(node.value)
        ]
        return Document(items, source, line, path)
    assert isinstance(node, ScalarNode)
    if node.style is None and re.match(r"\w+:\xa0", node.value):  # typical of text from a web page
        raise location.make_error("a no-break space follows a colon here; type an ordinary space")
    text = replace_lone_surrogates(node.value)  # also joins JSON's surrogate pairs
    try:
        value = yaml.constructor.construct_object(node) if node.tag in _TYPED_TAGS else text
    except ValueError, LookupError:  # such as `0x_`, which only looks like a number
        value = text
    return Document(value, source, line, path, text)


def _convert_entries(node: MappingNode, location: Document, yaml: YAML) -> dict[str, Document]:
    inherited: dict[str, Document] = {}
    explicit: dict[str, Document] = {}
    for key, value in node.value:
        key_location = Document(None, location.source, _get_line_number(key), location.path)
        if not isinstance(key, ScalarNode):
            raise key_location.make_error(
                "a key must be a name; text that holds `{`, `[` or `: ` needs quotes"
            )
        if key.tag == _TAG + "merge":
            for base in value.value if isinstance(value, SequenceNode) else [value]:
                if not isinstance(base, MappingNode):
                    raise key_location.make_error("`<<` takes a mapping, or a list of them")
                inherited = _convert_entries(base, location, yaml) | inherited
            continue
        name = replace_lone_surrogates(key.value)
        if name in explicit:
            raise key_location.make_error(
                f"`{name}` is given twice in this mapping, first on line {explicit[name].line}"
            )
        explicit[name] = _convert_node(
            value,
            Document(None, key_location.source, key_location.line, join_path(key_location.path, name)),
            yaml,
        )
    return inherited | explicit


def _get_line_number(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _make_syntax_error(error: MarkedYAMLError, data: bytes, source: str) -> DocumentError:
    # ruamel.yaml's full message quotes the source line, which may contain a token.
    problem = str(error.problem)
    if no_break_space := re.search(rb"(?m)(?:^ *|[:-])\xc2\xa0", data):
        line = data.count(b"\n", 0, no_break_space.start()) + 1
        return Document(None, source, line).make_error(
            "a no-break space (U+00A0) is used where YAML requires an ASCII space"
        )
    if re.search(rb"(?m)(?:^|,)[ \t]*/[/*]", data):
        problem = "a comment starts with `#`, not with `//` or `/*`"
    elif re.search(rb"(?m)^```", data):
        problem = "the file contains a Markdown code fence: remove the lines that start with ```"
    elif "undefined alias" in problem:
        problem = "this alias has no anchor; text that starts with `*` needs quotes"
    elif "tag handle" in problem:
        problem = "text that starts with `!` needs quotes"
    elif re.search(r"found character '\\t'", problem):
        problem = "YAML is indented with spaces, not tabs"
    elif "cannot start any token" in problem:
        problem = "text that starts with `@`, `%` or a backtick needs quotes"
    elif "<block end>, but found '<scalar>'" in problem:
        problem = (
            "unexpected text; check the indentation, and put quotes around text that starts with `[` or `{`"
        )
    elif "but got '{'" in problem:
        problem = 'a comma is missing, or quotes: inside { } and [ ], write "${NAME}"'
    elif "mapping values are not allowed" in problem:
        problem = "unexpected `:`; check the indentation, and put quotes around text that holds `: `"
    elif error.context and error.context_mark:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    return Document(None, source, error.problem_mark.line + 1).make_error(problem)
