"""The memory that an event's `data` takes, for the limits of rings and bus streams."""

import msgspec

from feedmesh.actors.events.data import EventData
from feedmesh.transport.budget import estimate_json_bytes


def estimate_data_bytes(data: EventData) -> int:
    """Return an upper estimate of the memory that `data` takes."""
    document = msgspec.json.encode(data)
    return estimate_json_bytes(document) - len(document)
