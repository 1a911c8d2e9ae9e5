"""Decoding of untrusted JSON."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable
from typing import Any

import msgspec

from feedmesh.actors.events.data import copy_data, encode_data
from feedmesh.actors.events.envelope import MAX_ID_CHARS, Envelope, normalize_summary
from feedmesh.actors.events.nesting import exceeds_depth, exceeds_value_count
from feedmesh.actors.events.timestamps import normalize_timestamp

# Far more than real data has, and far less than exhausts a parser's stack.
MAX_NESTING = 64

# 30 for each event of the largest publish. Decoded, they take up to 30 MB, and about 30 ms.
MAX_REQUEST_VALUES = 300_000


# An escaped high surrogate with no low surrogate after it, or a low one with no high one before it.
_LONE_SURROGATE_ESCAPE = re.compile(
    rb"\\ud[89ab][0-9a-f]{2}(?!\\ud[c-f])|(?<!\\ud[89ab]..)\\ud[c-f][0-9a-f]{2}", re.IGNORECASE
)

# By the first two bytes of a document.
_UNSUPPORTED_ENCODINGS = {b"\x1f\x8b": "gzip", BOM_UTF16_LE: "UTF-16", BOM_UTF16_BE: "UTF-16"}

_decode_envelope = msgspec.json.Decoder(Envelope).decode


def decode_json[T](document: bytes, target_type: type[T], max_values: int | None = None) -> T:
    """Decode `document` as `target_type`. Raises `ValueError` with the location and cause of the error."""
    check_encoding(document)
    check_limits(document, max_values)
    return decode_checked_json(document, target_type)


def check_encoding(document: bytes) -> None:
    if encoding := _UNSUPPORTED_ENCODINGS.get(bytes(document[:2])):
        raise ValueError(f"expected JSON as uncompressed UTF-8, got {encoding}")


def check_limits(document: bytes, max_values: int | None) -> None:
    if exceeds_depth(document, MAX_NESTING):
        raise ValueError(f"JSON is nested more than {MAX_NESTING} levels deep")
    if max_values is not None and exceeds_value_count(document, max_values):
        raise ValueError(f"JSON has more than {max_values:,} values")


def decode_checked_json[T](document: bytes, target_type: type[T]) -> T:
    document = document.removeprefix(BOM_UTF8)  # Windows tools write one, and RFC 8259 allows ignoring it.
    try:
        try:
            return msgspec.json.decode(document, type=target_type)
        except msgspec.DecodeError:
            if rb"\ud" not in document.lower():
                raise
            return msgspec.json.decode(_replace_lone_surrogate_escapes(document), type=target_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _replace_lone_surrogate_escapes(document: bytes) -> bytes:
    """Replace each escaped lone surrogate with U+FFFD.

    JavaScript truncates strings by UTF-16 code unit, so a peer can send half of a surrogate pair.
    """
    # Rewrite escaped backslashes first, so that every remaining backslash begins an escape sequence.
    return _LONE_SURROGATE_ESCAPE.sub(rb"\\ufffd", document.replace(rb"\\", rb"\u005c"))


def decode_envelope(document: bytes | msgspec.Raw) -> Envelope | None:
    """Decode a peer's envelope. Unknown fields are ignored.

    Return `None` if a required field is invalid or `data` exceeds its limits.
    """
    try:
        envelope = _decode_envelope(document)
        if normalize_timestamp(envelope.at) == envelope.at:
            if envelope.data is not None:
                encode_data(envelope.data)
            return envelope
    except msgspec.DecodeError, ValueError, RecursionError:
        pass
    try:
        return _normalize_envelope(decode_json(bytes(document), dict[str, Any], MAX_REQUEST_VALUES))
    except ValueError:
        return None


def decode_normalized_envelopes(documents: Iterable[bytes | msgspec.Raw]) -> tuple[Envelope, ...]:
    """`decode_envelope` in bulk. Return `()` if any document is invalid or needs normalization."""
    try:
        envelopes = tuple(map(_decode_envelope, documents))
        for envelope in envelopes:
            if envelope.data is not None:
                encode_data(envelope.data)
    except msgspec.DecodeError, ValueError, RecursionError:
        return ()
    is_normalized = all(normalize_timestamp(at) == at for at in {envelope.at for envelope in envelopes})
    return envelopes if is_normalized else ()


def _normalize_envelope(fields: dict[str, Any]) -> Envelope:
    """Build an envelope from `fields`, normalizing `at` and `summary` and repairing the optional ids."""

    def get_string(name: str) -> str:
        value = fields.get(name)
        return value if isinstance(value, str) else ""

    optional = {name: get_string(name)[:MAX_ID_CHARS] or None for name in ("parentId", "agentId", "ref")}
    derived = {
        "rootId": get_string("rootId")[:MAX_ID_CHARS] or get_string("id"),
        "at": normalize_timestamp(get_string("at")),
        "summary": normalize_summary(get_string("summary")),
        "data": copy_data(data) if isinstance(data := fields.get("data"), dict) else None,
    }
    return msgspec.convert(fields | optional | derived, Envelope)
