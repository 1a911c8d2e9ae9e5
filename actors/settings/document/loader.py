"""Builds a `Document` from bytes or from Python data."""

from collections.abc import Mapping

from feedmesh.actors.settings.document.tree import Document, check_size, join_path
lazy from feedmesh.actors.settings.document.parser import parse_yaml


def read_document(data: bytes, source: str) -> Document:
    """Parse `data` as YAML or JSON. `source` is the name used in error messages, usually the file name."""
    return parse_yaml(data, source)


def build_document(data: object, source: str) -> Document:
    """Build a document from dicts, lists and scalars. `source` is the name used in error messages."""
    size = 0

    def build_node(value: object, path: str, depth: int) -> Document:
        nonlocal size
        size += 1 + (len(value) if isinstance(value, str) else 0)
        check_size(file_location, size, depth)
        if isinstance(value, Document):
            return value
        if isinstance(value, Mapping):
            entries = {str(k): build_node(v, join_path(path, str(k)), depth + 1) for k, v in value.items()}
            return Document(entries, source, None, path)
        if isinstance(value, list | tuple):
            items = [build_node(item, join_path(path, i), depth + 1) for i, item in enumerate(value)]
            return Document(items, source, None, path)
        if value is None or isinstance(value, bool):
            return Document(value, source, None, path, {None: "null", True: "true", False: "false"}[value])
        if isinstance(value, str | int | float):
            return Document(value, source, None, path, str(value))
        if hasattr(value, "__fspath__"):
            return build_node(value.__fspath__(), path, depth)
        raise Document(None, source, None, path).make_error(
            f"a value of type {type(value).__name__} cannot be used here"
        )

    file_location = Document(None, source)
    return build_node(data, "", 0)
