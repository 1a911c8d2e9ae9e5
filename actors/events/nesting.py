"""Measures the nesting depth of JSON text without parsing it, so that no input can exhaust the stack."""

from collections.abc import Iterator

_BRACES_TO_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NON_STRUCTURAL_BYTES = bytes(byte for byte in range(256) if byte not in b'"[]{}')
_NON_VALUE_BYTES = bytes(byte for byte in range(256) if byte not in b'",[{')
_NON_PUNCTUATION_BYTES = bytes(byte for byte in range(256) if byte not in b'",[]{}')


def iter_structure(document: bytes, chunk_bytes: int) -> Iterator[bytes]:
    """Yield the commas, brackets and braces that are outside strings, for each `chunk_bytes` of `document`."""
    is_in_string, open_escape = 0, b""
    for start in range(0, len(document), chunk_bytes):
        chunk = open_escape + document[start : start + chunk_bytes]
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"").replace(b'\\"', b"")
        open_escape = b"\\" if chunk.endswith(b"\\") else b""
        parts = chunk.translate(None, _NON_PUNCTUATION_BYTES).replace(b'""', b"").split(b'"')
        yield b"".join(parts[is_in_string::2])
        is_in_string ^= (len(parts) - 1) % 2


def exceeds_depth(document: bytes, max_depth: int) -> bool:
    if len(document) <= 2 * max_depth:
        return False
    if b"\\" in document:
        document = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = document.translate(_BRACES_TO_BRACKETS, _NON_STRUCTURAL_BYTES).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])
    if b"[" * (max_depth + 1) in brackets:
        return True
    for _ in range(max_depth):  # each pass removes the innermost level
        if b"[]" not in brackets:
            return False
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets


def exceeds_value_count(document: bytes, max_count: int) -> bool:
    """Return whether `document` has more than `max_count` commas and containers outside its strings."""
    if len(document) <= max_count or len(document) - len(document.translate(None, b",[{")) <= max_count:
        return False
    structure = document.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NON_VALUE_BYTES)
    if structure.count(b'"') > 4 * max_count:  # a key and a value have two quotes each
        return True
    return sum(map(len, structure.replace(b'""', b"").split(b'"')[::2])) > max_count
