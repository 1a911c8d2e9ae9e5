"""Compares and substitutes a run's values. YAML and the command line are ambiguous about whether `2` is a
number, so values are compared as text.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

_PLACEHOLDER = re.compile(r"(?P<escape>\\?)(?P<text>\{\{\s*(?P<name>[\w.-]+)\s*\}\})")


def format_value(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()


def find_missing_names(template: str, values: Mapping[str, Any]) -> list[str]:
    """Return the name of each `{{name}}` in `template` whose value is absent or null."""
    names = (match["name"] for match in _PLACEHOLDER.finditer(template) if not match["escape"])
    return [name for name in dict.fromkeys(names) if values.get(name) is None]


def render_template(template: str, values: Mapping[str, Any]) -> str:
    """Substitute each `{{name}}` that is in `values`. A preceding backslash makes it literal text."""

    def substitute_match(match: re.Match[str]) -> str:
        return match["text"] if match["escape"] else format_value(values.get(match["name"], match["text"]))

    return _PLACEHOLDER.sub(substitute_match, template)


def matches_value(value: object, expected: object) -> bool:
    """Compare `value` with a setting. A JSON number has lost its spelling, so 1.1 matches `1.10`."""
    expected_text = format_value(expected)
    if type(value) in (int, float):
        with suppress(ArithmeticError):
            return Decimal(str(value)) == Decimal(expected_text)
    return format_value(value) == expected_text


def find_conflicting_name(input_: Mapping[str, Any], values: Mapping[str, Any]) -> str | None:
    """Return the first name in `values` that has a different value in `input_`, if any."""
    for name, value in values.items():
        if name in input_ and format_value(value) != format_value(input_[name]):
            are_numbers = {type(value), type(input_[name])} <= {int, float}
            if not are_numbers or value != input_[name]:
                return name
    return None
