"""The feed protocol, both sides, as pure functions: no I/O, no clock, no randomness.

Theory of operation
-------------------
A node numbers its events. A *cursor* is one such position, with the id of the *boot* (one run of the node's
process) that assigned it. A *reader* requests a stream with its cursor. The server sends an opening frame, the
stored events after that cursor, and then live events. Where it cannot send an event that the reader would have
matched, it sends a *gap*.

A *follower* is a reader that reconnects forever to one server, its *peer*. That may be AgentX, the original
implementation, whose streams have no cursors. The feed is *open* once the peer has sent its name, that name is
granted, and any AgentX catch-up is fetched. The follower has four outputs:

events      in the peer's order. Each batch is committed together with the cursor that follows it.

feed:down   when an attempt ends before the feed is open, or when an open stream has an oversized or unfinished
            frame. An open stream that closes or goes idle is not a failure, since proxies close streams all the
            time: the next attempt decides. A peer last seen as an AgentX with no feed is never down.

feed:up     when the feed opens after a `feed:down`. The two always alternate, so a first success emits neither.

feed:gap    where events may be missing: only on an open feed, and before the events that follow the loss.

            evicted     The peer sent a gap: it no longer stores a matching event after the cursor.
            restarted   The peer sent a gap: it cannot continue from the cursor's boot. Or the follower sees
                        an upgrade or a downgrade, or an AgentX peer with another name or a lower uptime.
            rejected    The peer rejects the cursor. The follower reads from `start`.
            malformed   An event could not be decoded.
            unknown     An AgentX peer, which has no cursors, cannot prove that nothing was lost. Or the
                        follower crashed at a time when it may have been making first contact.
            upstream    The peer sent a gap: it missed events of one of its own peers. Only a client gets
                        this, since a node reads only its peers' own events.

A follower with no position makes *first contact*. Events that the peer evicted before then are not a loss,
unless the follower was already trying to read them: after a `feed:down`, or in an earlier boot.

The follower is one function, `apply_input(state, follower_input) -> (state, effects)`. A *driver* performs the
effects in order. The last one starts an operation, whose result or timeout is the next input. One attempt is:

    OpenStream      -> StreamOpened
    ReadFrames      -> FramesReceived       the opening frame, with the peer's name
    SendRequest     -> ResponseReceived     only for an AgentX peer: its catch-up
    ClaimName       -> NameGranted
    CommitPosition  -> PositionCommitted    only at first contact
    ReadFrames      -> FramesReceived       until the stream ends
    StartTimer      -> TimeoutExpired       the delay before the next attempt

Read the modules in this order:

    position.py         cursors and positions
    frames.py           the frames of a stream
    serving.py          the server: where a stream starts, and when it has a gap
    inputs.py           the inputs of `apply_input`
    effects.py          its effects
    state.py            its state
    link.py             the transition table: `feed:down`, `feed:up` and retries
    delivery.py         frames become events, gaps and a commit
    follower.py         `apply_input`: opening a stream, rejected cursors, names and first contact
    agentx_catch_up.py  following a peer that has no cursors
"""

# The public names: every frame, input and effect, and every type that they refer to.
# ruff: noqa: F401, I001
# mypy: implicit-reexport
# fmt: off
from feedmesh.actors.feed.effects import (
    ClaimName, CloseStream, CommitMode, CommitPosition, DeliverEvents, Effect, EmitGap, EmitStatus, OpenStream,
    ReadFrames, ReportLinkState, RequestKind, SendRequest, StartTimer, StopTimeout, Transition, UnreadFrames,
    prepend_effects,
)
from feedmesh.actors.feed.follower import apply_input
from feedmesh.actors.feed.frames import (
    FEED_HEADER, EventsFrame, FeedFrame, GapFrame, GapReason, HeartbeatFrame, OpeningFrame, OtherFrame, StreamKind,
)
from feedmesh.actors.feed.inputs import (
    FollowerInput, FollowerStarted, FollowerStopped, FramesReceived, NameGranted, NameRefused, PositionCommitted,
    ProtocolViolated, RecentPage, ResponseReceived, StreamClosed, StreamOpened, StreamRefused, StreamResult,
    TimeoutExpired,
)
from feedmesh.actors.feed.position import (
    AGENTX, BOOT, NOW, START, AgentXPosition, ClockReading, Cursor, CursorPosition, FeedPosition, Uptime, parse_cursor,
)
from feedmesh.actors.feed.serving import StoredBoot, resolve_cursor, seek_cursor
from feedmesh.actors.feed.state import Attempt, FollowerState, LinkState, Phase, Timer, update_attempt
