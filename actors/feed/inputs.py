"""The inputs of a follower. Each `reason` is text for `feed:down`."""

from feedmesh.actors.feed.frames import FeedFrame, StreamKind, Value
from feedmesh.actors.feed.position import START, FeedPosition, Uptime
from feedmesh.actors.feed.state import Timer


class FollowerStarted(Value, frozen=True):
    position: FeedPosition | None = None  # the last one committed
    first_cursor: str = START  # for first contact; `BOOT` if an earlier boot tried in vain to make it
    is_contact_uncertain: bool = False  # an earlier boot crashed after it committed the position `None`
    is_peer_old: bool = False  # it was old when the follower last stopped


class FollowerStopped(Value, frozen=True):
    """The peer was removed, or the feed was turned off."""


class StreamOpened(Value, frozen=True):
    kind: StreamKind


class StreamRefused(Value, frozen=True):
    """The response to `OpenStream` is not an event stream."""

    status: int
    reason: str


class FramesReceived(Value, frozen=True):
    frames: tuple[FeedFrame, ...]  # empty for a keep-alive line


class StreamClosed(Value, frozen=True):
    """The stream ended, or the connection of the stream or of a request failed."""

    reason: str = ""  # empty at a clean end


class ProtocolViolated(Value, frozen=True):
    """The peer sent an oversized or unfinished frame, or an invalid response to a `RecentRequest`."""

    reason: str


class RecentPage(Value, frozen=True):
    frames: tuple[FeedFrame, ...] = ()  # oldest first
    has_gap: bool = False  # the peer does not retain the id `since`
    is_resumable: bool = False  # the response has the header of a peer with cursors


class ResponseReceived(Value, frozen=True):
    response: RecentPage | Uptime | None  # `None` if `/health` has no uptime


class NameGranted(Value, frozen=True):
    # At first contact: the position that was committed for this node under a former peer name.
    inherited_position: FeedPosition | None = None


class NameRefused(Value, frozen=True):
    reason: str


class PositionCommitted(Value, frozen=True):
    """A `SYNC` commit has ended. Except for the position `None`, a failed one counts too."""


class TimeoutExpired(Value, frozen=True):
    timer: Timer
    reason: str = ""


StreamResult = StreamOpened | StreamRefused
FollowerInput = (
    FollowerStarted | FollowerStopped | StreamResult | FramesReceived | StreamClosed
    | ProtocolViolated | ResponseReceived | NameGranted | NameRefused | PositionCommitted | TimeoutExpired
)  # fmt: skip
