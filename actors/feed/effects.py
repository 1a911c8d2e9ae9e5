"""The effects of a follower. A driver performs the effects of one input in order, and atomically."""

from collections.abc import Iterable
from enum import StrEnum, auto

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.feed.frames import FeedFrame, GapReason, Value
from feedmesh.actors.feed.position import FeedPosition
from feedmesh.actors.feed.state import FollowerState, LinkState, Timer


class OpenStream(Value, frozen=True):
    cursor: str
    after: str | None = None  # with `START`: omit the boots up to this cursor's, or up to `AGENTX`


class CloseStream(Value, frozen=True):
    """Close the stream if one is open, and discard its unread frames."""


class ReadFrames(Value, frozen=True):
    """Return the batch most recently given to `UnreadFrames`, or else wait for the stream's next frames."""


class UnreadFrames(Value, frozen=True):
    """Push a batch back in front of the stream. This keeps events out of the state while they wait."""

    frames: tuple[FeedFrame, ...]


class RequestKind(StrEnum):
    PAGE = auto()  # `GET /events/recent` with the stream's filters
    PROBE = auto()  # `GET /events/recent?limit=1`
    UPTIME = auto()  # `GET /health`


class SendRequest(Value, frozen=True):
    kind: RequestKind
    since: str | None = None


class ClaimName(Value, frozen=True):
    """A node name belongs to one follower, so that no event arrives twice or returns to its publisher."""

    node: str


class DeliverEvents(Value, frozen=True):
    events: tuple[Envelope, ...]


class EmitGap(Value, frozen=True):
    reason: GapReason
    frame_count: int = 1  # adjacent frames with one reason are one gap
    peer: str | None = None  # of an `UPSTREAM` gap


class CommitMode(StrEnum):
    SYNC = auto()  # make it durable, then reply with `PositionCommitted`
    ASYNC = auto()  # make it durable soon, and never before the events and gaps that precede it
    LAZY = auto()  # nothing was delivered, so losing it repeats nothing


class CommitPosition(Value, frozen=True):
    """Store the position that follows the events and gaps of the same input.

    A driver that stores them all in one transaction repeats no event after a crash.
    """

    position: FeedPosition | None
    mode: CommitMode


class EmitStatus(Value, frozen=True):
    """Publish `feed:up` or `feed:down`."""

    is_up: bool
    reason: str = ""


class ReportLinkState(Value, frozen=True):
    """For logs and status pages. Unlike `EmitStatus`, it follows every transition."""

    state: LinkState
    reason: str = ""


class StartTimer(Value, frozen=True):
    timer: Timer
    backoff_count: int = 0  # for `RETRY`: 0 is no delay, 1 is the minimum, and each further count doubles it


class StopTimeout(Value, frozen=True):
    """Stop the running timeout, if there is one."""


Effect = (
    OpenStream | CloseStream | ReadFrames | UnreadFrames | SendRequest | ClaimName | DeliverEvents | EmitGap
    | CommitPosition | EmitStatus | ReportLinkState | StartTimer | StopTimeout
)  # fmt: skip

Transition = tuple[FollowerState, tuple[Effect, ...]]


def prepend_effects(effects: Iterable[Effect], transition: Transition) -> Transition:
    state, later_effects = transition
    return state, (*effects, *later_effects)
