"""The frames of a feed. A frame's `cursor` is the reader's cursor after that frame. AgentX sends none."""

from enum import StrEnum, auto

from msgspec import Struct

from feedmesh.actors.events.envelope import Envelope

FEED_HEADER = "x-agentx-feed"


class Value(Struct, frozen=True, tag=True):
    """The base of frames, inputs and effects: immutable, hashable, and tagged with the class name in JSON."""


class StreamKind(StrEnum):
    """What a response's headers say about its event stream."""

    RESUMABLE = auto()  # a feed with cursors
    AGENTX = auto()  # a feed of live events only
    NO_FEED = auto()  # it lacks `FEED_HEADER`


class GapReason(StrEnum):
    """Why events may be missing. The package's docstring says when each one applies."""

    EVICTED = auto()
    RESTARTED = auto()
    REJECTED = auto()
    UNKNOWN = auto()
    MALFORMED = auto()
    UPSTREAM = auto()


class OpeningFrame(Value, frozen=True):
    """Names the server. It repeats the reader's cursor, so a gap is resent until the reader has passed it."""

    node: str
    cursor: str | None = None


class EventsFrame(Value, frozen=True):
    events: tuple[Envelope, ...]  # consecutive, and at least one
    cursor: str | None = None


class GapFrame(Value, frozen=True):
    """A gap that the server sent, or one that replaces an event that cannot be decoded."""

    reason: GapReason
    cursor: str | None = None
    event_id: str | None = None  # of a malformed event, so that a follower of AgentX can pass it
    peer: str | None = None  # of an `UPSTREAM` gap


class HeartbeatFrame(Value, frozen=True):
    """Shows that the link works, and moves the cursor past events that the reader's filter excludes."""

    cursor: str | None = None


class OtherFrame(Value, frozen=True):
    """An SSE event that is not part of the feed, such as the `status` that opens AgentX's legacy stream."""

    name: str
    cursor: str | None = None


FeedFrame = OpeningFrame | EventsFrame | GapFrame | HeartbeatFrame | OtherFrame
