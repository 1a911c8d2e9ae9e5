"""Converts a `Document` to a typed value.

msgspec validates each scalar. The tree is traversed here, because msgspec's errors include neither line
numbers nor dict keys, and because a scalar's meaning depends on the target type: `1` is a string where a
name is expected.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin, overload

import msgspec
from msgspec import Struct
from msgspec.structs import FieldInfo, replace

from feedmesh.actors.settings.document.tree import Document
from feedmesh.actors.settings.duration import Seconds, parse_duration

Parsers = Mapping[type, Callable[[Any], object]]
_NO_PARSERS: Parsers = {}

# YAML 1.2 reads these as strings, but they are unambiguous where a boolean is expected.
_BOOLEAN_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_CATEGORY_DESCRIPTIONS: dict[type, str] = {
    dict: "a mapping (`key: value`)",
    list: "a list, such as [a, b]",
    str: "a single value",
}


@overload
def convert[T](document: Document, target_type: type[T], parsers: Parsers = ...) -> T: ...
@overload
def convert(document: Document, target_type: Any, parsers: Parsers = ...) -> Any: ...
def convert(document: Document, target_type: Any, parsers: Parsers = _NO_PARSERS) -> Any:
    """Convert `document` to `target_type`. Raises `DocumentError`.

    `target_type` is built from structs, dicts, lists, tuples, scalars, `Seconds`, `Any` (built-in values)
    and `Document` (left unconverted). A union is resolved by the value's category: mapping, list or scalar.
    `parsers` convert additional scalar types. Like a struct's `__post_init__`, they reject a value by
    raising `ValueError`.
    """
    if target_type is Any or target_type is Document:
        return document.to_builtins() if target_type is Any else document
    choices = group_union_members(target_type)
    if document.value is None:
        if document.text and NoneType in choices.get(NoneType, ()):
            return None
        # `a:` is an empty mapping or list. For a scalar, using the default would hide an omitted value.
        if dict not in choices and list not in choices:
            raise document.make_error("needs a value")
        document = replace(document, value={} if dict in choices else [])
    category = type(document.value) if isinstance(document.value, dict | list) else str
    if category not in choices:
        expected = " or ".join(_CATEGORY_DESCRIPTIONS[choice] for choice in choices if choice is not NoneType)
        raise document.make_error(f"expected {expected}")
    try:
        if category is str:
            return _convert_scalar(document, choices[str], parsers)
        return _convert_collection(document, choices[category][0], parsers)
    except (ValueError, msgspec.ValidationError) as error:
        raise document.make_error(_simplify_error_message(str(error))) from None


@cache
def get_fields(struct: type[Struct]) -> dict[str, FieldInfo]:
    """Return the fields of `struct`, keyed by the names that files use."""
    return {field.encode_name: field for field in msgspec.structs.fields(struct)}


def _strip_annotations(target_type: Any) -> Any:
    return target_type.__origin__ if hasattr(target_type, "__metadata__") else target_type


@cache
def group_union_members(target_type: Any) -> dict[type, list[Any]]:
    """Group the members of a union by category: `dict`, `list`, `str` (for any scalar) or `NoneType`."""
    choices: dict[type, list[Any]] = {}
    base_type = _strip_annotations(target_type)
    for member in get_args(base_type) if isinstance(base_type, UnionType) else [target_type]:
        origin = get_origin(_strip_annotations(member)) or _strip_annotations(member)
        category: type = str
        if origin in (dict, Mapping) or (isinstance(origin, type) and issubclass(origin, Struct)):
            category = dict
        elif origin in (list, tuple, NoneType):
            category = list if origin is tuple else origin
        choices.setdefault(category, []).append(member)
    return choices


def _convert_collection(document: Document, target_type: Any, parsers: Parsers) -> Any:
    base_type = _strip_annotations(target_type)
    if type(base_type) is type(Struct):
        return _convert_struct(document, base_type, parsers)
    origin, arguments = base_type.__origin__, base_type.__args__
    if target_type is not base_type:  # check the annotated length constraints
        msgspec.convert(document.value, Annotated[(type(document.value), *get_args(target_type)[1:])])
    if isinstance(document.value, dict):
        return {
            convert(replace(child, value=key, text=key), arguments[0]): convert(child, arguments[1], parsers)
            for key, child in document.value.items()
        }
    items = document.items
    if origin is list or arguments[-1] is ...:
        arguments = (arguments[0],) * len(items)
    if len(arguments) != len(items):
        raise ValueError(f"expected a list of {len(arguments)}")
    return origin(convert(item, item_type, parsers) for item, item_type in zip(items, arguments, strict=True))


def _convert_struct(document: Document, struct: type[Struct], parsers: Parsers) -> Struct:
    known_fields = get_fields(struct)
    values = {}
    for key, child in document.entries.items():
        if key not in known_fields:
            raise document.make_unknown_key_error(key, known_fields)
        field = known_fields[key]
        if child.value is not None or not child.text or field.required:  # `null` selects the default
            values[field.name] = convert(child, field.type, parsers)
    for key, field in known_fields.items():
        if field.name not in values and field.required:
            raise document.make_error(f"`{key}` is missing")
    return struct(**values)


def _convert_scalar(document: Document, members: list[Any], parsers: Parsers) -> Any:
    # In a union such as `int | str`, prefer the value's own type, and otherwise the first that accepts it.
    exact = [member for member in members if _strip_annotations(member) is type(document.value)]
    # Where text is allowed, a number stays as written: `1.10` is not `1.1`, and `007` is not `7`.
    is_plain_integer = type(document.value) is int and str(document.value) == document.text
    if str in members and type(document.value) in (int, float) and not is_plain_integer:
        return document.text
    *others, last = exact or members
    for member in others:
        try:
            return _read_scalar(document, member, parsers)
        except ValueError, msgspec.ValidationError:
            continue
    base_type = _strip_annotations(last)
    if get_origin(base_type) is Literal and document.value not in get_args(base_type):
        raise document.make_unknown_name_error("value", str(document.text), map(str, get_args(base_type)))
    return _read_scalar(document, last, parsers)


def _read_scalar(document: Document, target_type: Any, parsers: Parsers) -> Any:
    base_type, value, text = _strip_annotations(target_type), document.value, str(document.text)
    if base_type in parsers:
        return parsers[base_type](value)
    if base_type is Seconds:
        # Use the source text, because YAML 1.1 parses `1:30` as the base-60 number 90.
        return parse_duration(text if ":" in text else value)
    if base_type is str:
        value = text
    elif base_type is bool:
        value = _BOOLEAN_WORDS.get(text.lower(), value)
    elif base_type is int and re.fullmatch(r"\d+\.000", text):  # `.` is a thousands separator in many locales
        raise ValueError(
            f"{text!r} may be {text.removesuffix('.000')} or {text.replace('.', '')}; write one of those"
        )
    return msgspec.convert(value, target_type, strict=False)


def _simplify_error_message(message: str) -> str:
    """Replace the type names and regular expressions in a msgspec error with descriptions for users."""
    if "matching regex '^[^" in message:
        return "expected text without control characters"
    for type_name, description in (
        ("`int`", "a whole number"),
        ("`float`", "a number"),
        ("`bool`", "true or false"),
        ("`str`", "text"),
        ("`array`", "a list"),
        ("`object`", "a mapping"),
    ):
        message = message.replace(type_name, description) if message.startswith("Expected") else message
    return message.replace("Expected", "expected", 1)
