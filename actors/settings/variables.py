"""Expands `${NAME}` in values. This happens after parsing, so no variable can change a file's structure."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from feedmesh.actors.settings.document import Document

_REFERENCE = re.compile(r"(?P<escaped>\$\$\{)|\$\{(?:(?P<name>\w+)\})?")


def expand_variables(document: Document, variables: Mapping[str, str], *, lenient: bool = False) -> Document:
    """Replace each `${NAME}` in the strings of `document`. `$${` is the escape for a literal `${`.

    An unset variable raises `DocumentError`, or expands to the empty string if `lenient` (as in AgentX).
    """

    def substitute(reference: re.Match[str]) -> str:
        name = reference["name"]
        if reference["escaped"] or (lenient and not name):
            return "${"
        if not name:
            raise document.make_error("write a variable as ${NAME}, or $${ for a literal ${")
        if name not in variables and not lenient:
            raise document.make_error(f"the variable {name} is not set, in the environment or in .env")
        return variables.get(name, "")

    match document.value:
        case dict(entries):
            return replace(
                document,
                value={k: expand_variables(v, variables, lenient=lenient) for k, v in entries.items()},
            )
        case list(items):
            return replace(
                document, value=[expand_variables(item, variables, lenient=lenient) for item in items]
            )
        case str(text):
            text = _REFERENCE.sub(substitute, text)
            return replace(document, value=text, text=text)
    return document
