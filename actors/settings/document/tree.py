"""A data tree that records the source location of each node, so that errors can name the file and line."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

# Measured with aliases expanded, because a few lines of aliases can expand to gigabytes.
MAX_DOCUMENT_BYTES = 1024 * 1024
# Far deeper than any real file. The limit also rejects an alias that contains itself.
MAX_DEPTH = 64
# A longer list of valid names would make an error message hard to read.
_MAX_NAMES_SHOWN = 20


class DocumentError(Exception):
    """An invalid document. The message is one line: `file:line: path: cause`."""


class Document(Struct, frozen=True):
    """A mapping, list or scalar, with its source location. Its children are also documents."""

    value: dict[str, Document] | list[Document] | str | int | float | bool | None
    source: str
    line: int | None = None  # `None` if built from Python data
    path: str = ""  # such as `mesh.peers[0].url`
    text: str | None = None  # a scalar's source text, so that the name `007` does not become `7`

    @property
    def entries(self) -> dict[str, Document]:
        """The children by key, or an empty dict if this is not a mapping."""
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list[Document]:
        """The children in order, or an empty list if this is not a list."""
        return self.value if isinstance(self.value, list) else []

    def get(self, *path: str | int) -> Document | None:
        if not path:
            return self
        key, *rest = path
        child = self.entries.get(key) if isinstance(key, str) else self._find_item(key)
        return child.get(*rest) if child else None

    def _find_item(self, index: int) -> Document | None:
        return self.items[index] if index < len(self.items) else None

    def get_nearest(self, *path: str | int) -> Document:
        """Return the node at `path` or, if there is none, its nearest existing ancestor."""
        return self.get(*path) or self.get_nearest(*path[:-1])

    def to_builtins(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.to_builtins() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.to_builtins() for child in self.value]
        return self.value

    def drop_keys(self, *keys: str) -> Document:
        if not isinstance(self.value, dict):
            return self
        return replace(self, value={key: child for key, child in self.value.items() if key not in keys})

    def merge_with(self, override: Document) -> Document:
        """Merge mappings recursively; otherwise `override` wins. Each node keeps its own file and line."""
        if not isinstance(self.value, dict):
            return override
        if override.value is None:
            return self
        if not isinstance(override.value, dict):
            return override
        entries = dict(self.value)
        for key, child in override.value.items():
            entries[key] = entries[key].merge_with(child) if key in entries else child
        return replace(override, value=entries)

    def make_error(self, message: str) -> DocumentError:
        location = self.source if self.line is None else f"{self.source}:{self.line}"
        text = ": ".join(part for part in (location, self.path, message) if part)
        return DocumentError(text if text.isprintable() else repr(text)[1:-1])

    def make_unknown_name_error(self, noun: str, name: str, valid: Iterable[str]) -> DocumentError:
        """Return the error for an unknown `name` of a key, node, label, etc., with the closest in `valid`."""
        valid = list(valid)
        by_lower = {option.lower(): option for option in valid}
        if nearest := get_close_matches(name.lower(), by_lower, n=1):
            hint = f"did you mean `{by_lower[nearest[0]]}`?"
        elif valid:
            more = ", ..." if len(valid) > _MAX_NAMES_SHOWN else ""
            hint = f"the choices are {', '.join(valid[:_MAX_NAMES_SHOWN])}{more}"
        else:
            hint = "there are none"
        return self.make_error(f"unknown {noun} `{name}`; {hint}")

    def make_unknown_key_error(self, key: str, valid: Iterable[str]) -> DocumentError:
        location = replace(self, line=self.get_nearest(key).line, source=self.get_nearest(key).source)
        # YAML reads `{token:secret}` as one key. The text after the name may be a secret, so omit it.
        if key_prefix := re.match(r"(\w+)[:= ]", key):
            return location.make_error(f"write a colon and a space after `{key_prefix[1]}`")
        return location.make_unknown_name_error("key", key, valid)


def check_size(file_location: Document, size: int, depth: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise file_location.make_error(
            f"larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB, with aliases expanded"
        )
    if depth > MAX_DEPTH:
        raise file_location.make_error(f"nested more than {MAX_DEPTH} levels deep")


def join_path(path: str, key: str | int) -> str:
    if isinstance(key, int):
        return f"{path}[{key}]"
    return f"{path}.{key}" if path else key
