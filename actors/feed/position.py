"""How far a reader has read: the server's cursors, and the position that a follower stores.

Unlike an event id, a cursor stays valid after its event is evicted, and it distinguishes restart from eviction.
Only the server parses cursors. A position is all of a follower's state that survives a restart, so its JSON
keys and tags are a stored format.
"""

import re
from typing import NamedTuple

from msgspec import Struct, field

# Symbolic cursors that a reader can request.
NOW = ""  # live events only
START = "start"  # all stored events, with no gap for those already evicted
BOOT = "boot"  # all events of the stored boots, with a gap if some were evicted
AGENTX = "agentx"  # only for `after`: the last time that the server ran without a history

_CURSOR = re.compile(r"([0-9A-Za-z-]{1,64})\.([0-9]{1,18})")


class Cursor(NamedTuple):
    """A position in the bus order of one boot, serialized as `<boot>.<position>`."""

    boot: str
    position: int  # of the last event before the cursor; the first event of a boot has position 1

    def __str__(self) -> str:
        return f"{self.boot}.{self.position}"


def parse_cursor(text: str) -> Cursor | None:
    match = _CURSOR.fullmatch(text)
    return Cursor(match[1], int(match[2])) if match else None


class ClockReading(Struct, frozen=True):
    """The follower's wall clock and monotonic clock, read at the same time."""

    wall_s: float
    monotonic_s: float


class Uptime(Struct, frozen=True):
    """The uptime that a peer's `/health` reported, measured between `request_time` and `response_time`."""

    seconds: float
    request_time: ClockReading = field(name="asked")
    response_time: ClockReading = field(name="answered")


class CursorPosition(Struct, frozen=True, tag="resumable"):
    """A position in the feed of a peer that resumes from a cursor."""

    node: str  # the name that the peer reports for itself
    cursor: str


class AgentXPosition(Struct, frozen=True, tag="two-step"):
    """A position in the feed of an AgentX peer. `agentx_catch_up.py` explains the fields."""

    node: str
    last_id: str | None = None
    anchor_id: str | None = None
    anchor_is_own: bool = False
    uptime: Uptime | None = None
    cursor: str | None = None  # the last one from before the peer was downgraded to AgentX


FeedPosition = CursorPosition | AgentXPosition
