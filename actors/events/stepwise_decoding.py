"""Decodes a large untrusted JSON document without holding the event loop for all of the work."""

from feedmesh.actors.events.decoding import check_encoding, check_limits, decode_checked_json, decode_json
from feedmesh.actors.events.nesting import iter_structure
from feedmesh.transport.concurrency import get_async_library

# Scanning this many bytes holds the event loop for up to 5 ms.
_SCAN_STEP_BYTES = 512 * 1024


async def decode_json_in_steps[T](document: bytes, target_type: type[T], max_values: int) -> T:
    """Like `decode_json`, with checkpoints if `document` is large, so that other tasks can run."""
    if len(document) <= _SCAN_STEP_BYTES:
        return decode_json(document, target_type, max_values)
    checkpoint = get_async_library().lowlevel.checkpoint
    check_encoding(document)
    structure = b""
    for part in iter_structure(document, _SCAN_STEP_BYTES):
        structure += part
        await checkpoint()
        if len(structure) > 2 * max_values:  # Only an invalid document has more closers than values.
            break
    check_limits(structure, max_values)
    await checkpoint()
    value = decode_checked_json(document, target_type)
    await checkpoint()
    return value
