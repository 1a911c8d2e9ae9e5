"""An event's optional `data`: a JSON object of bounded size that is part of the envelope."""

import json
from typing import Any

import msgspec

from feedmesh.actors.events.nesting import exceeds_depth

# As compact UTF-8 JSON. An envelope with this much data is still far below the limit of an SSE frame.
MAX_DATA_BYTES = 16 * 1024
# Half of what a node's JSON parser accepts, so that any response that contains the event can be decoded.
MAX_DATA_DEPTH = 32

EventData = dict[str, Any]

# msgspec would encode NaN as `null`, and bytes, sets and dates as other types, with no error.
_encode_strictly = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def encode_data(data: object) -> bytes:
    """Return `data` as compact JSON. Raises `ValueError` unless it is a JSON object within the limits."""
    if not isinstance(data, dict):
        raise ValueError(f"`data` must be a JSON object, got {data!r:.60}")
    try:
        document = _encode_strictly(data).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"`data` must contain only JSON values: {error}") from None
    if len(document) > MAX_DATA_BYTES:
        raise ValueError(f"`data` has {len(document):,} bytes as JSON; the limit is {MAX_DATA_BYTES:,}")
    if exceeds_depth(document, MAX_DATA_DEPTH):
        raise ValueError(f"`data` is nested more than {MAX_DATA_DEPTH} levels deep")
    return document


def copy_data(data: object) -> EventData:
    """Validate `data` and return a deep copy, so that the publisher cannot change a published event."""
    return msgspec.json.decode(encode_data(data), type=EventData)
