"""What a follower remembers. Every value is immutable and hashable, and none contains an event."""

from enum import StrEnum, auto
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from feedmesh.actors.feed.frames import GapReason, StreamKind
from feedmesh.actors.feed.position import START, FeedPosition


class Timer(StrEnum):
    """The follower names its timers, and the driver knows their durations."""

    # Timeouts. Starting one stops the previous one, and its expiry cancels the operation in progress.
    RESPONSE = auto()  # connecting, the headers and the opening frame
    CATCH_UP = auto()  # all requests of an AgentX catch-up
    IDLE = auto()  # the next complete frame or keep-alive line
    RETRY = auto()  # the backoff before the next attempt
    OLD_PEER_RETRY = auto()
    # These two run beside a timeout, cancel nothing, and stop when the stream closes.
    STABLE = auto()  # one heartbeat interval after the feed opens
    OVERLAP = auto()  # as long as the AgentX catch-up took


class LinkState(StrEnum):
    OFF = auto()
    CONNECTING = auto()
    UP = auto()
    DOWN = auto()
    OLD = auto()  # the peer runs an AgentX that has no feed


class Phase(StrEnum):
    """What the follower is waiting for."""

    WAITING = auto()  # the retry timer, or `FollowerStarted`
    REGISTERING = auto()  # the commit that precedes first contact
    OPENING = auto()  # the response headers
    PROBING_START = auto()  # after a rejection: whether the peer accepts `start`
    PROBING_CURSOR = auto()  # and whether it then rejects the cursor again
    READING_NAME = auto()  # the opening frame
    FETCHING_ANCHOR = auto()
    FETCHING_PAGE = auto()
    FETCHING_UPTIME = auto()
    CHECKING_ANCHOR = auto()
    CLAIMING_NAME = auto()
    COMMITTING = auto()  # the commit of the first position
    READING_PAGE = auto()  # the AgentX catch-up page, which was set aside with `UnreadFrames`
    CHECKING_OVERLAP = auto()
    STREAMING = auto()


class Attempt(Struct, frozen=True):
    """The state of one connection attempt. It is discarded when the attempt ends."""

    phase: Phase = Phase.WAITING
    stream_kind: StreamKind | None = None
    next_position: FeedPosition | None = None  # the position once the feed has opened
    gap: GapReason | None = None  # emitted once the feed has opened
    is_first_contact: bool = False
    # What an AgentX catch-up has found so far.
    is_ring_empty: bool = False
    page_ids: frozenset[str] = frozenset()
    overlap_at: str | None = None  # the page's newest `at`, while the stream may begin with older events
    is_overlap_timer_expired: bool = False


class FollowerState(Struct, frozen=True):
    """The default value is a node's follower before `FollowerStarted`."""

    is_local_only: bool = True  # it requests `origin=local`, as a node does; a client reads all nodes' events
    link_state: LinkState = LinkState.OFF
    is_down_emitted: bool = False  # a `feed:down` has had no `feed:up` yet
    backoff_count: int = 1  # for the next `RETRY`; a stable stream resets it to 0
    gap_count: int = 0  # see `delivery.MAX_GAP_COUNT`
    position: FeedPosition | None = None  # `None` before first contact
    first_cursor: str = START  # this field and the next are those of `FollowerStarted`
    is_contact_uncertain: bool = False
    attempt: Attempt = Attempt()


def update_attempt(state: FollowerState, **changes: Any) -> FollowerState:
    return replace(state, attempt=replace(state.attempt, **changes))
