"""The driver of `feed.apply_input`: performs its effects, and gives it their results as inputs.

It makes no decision of the protocol. A node's follower and a client's subscription both subclass it.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from math import inf

from feedmesh.actors import feed
from feedmesh.actors.feed import GapReason, Timer
from feedmesh.actors.feed.follower import NO_NAME_REASON
from feedmesh.actors.mesh.feed_stream import FeedSource, FeedStream, is_sendable
from feedmesh.actors.settings import FeedSettings, format_duration
from feedmesh.transport import TransportError
from feedmesh.transport.concurrency import get_async_library

FeedOutput = feed.DeliverEvents | feed.EmitGap | feed.CommitPosition | feed.EmitStatus | feed.ReportLinkState

GAP_DESCRIPTIONS = {
    GapReason.EVICTED: "it no longer holds some events that were missed",
    GapReason.RESTARTED: "it restarted, so its last events before that may be lost",
    GapReason.REJECTED: "it rejected the cursor, so events may be missing or repeated",
    GapReason.UNKNOWN: "a loss of events cannot be ruled out",
    GapReason.MALFORMED: "it sent an event that could not be read",
}


class FeedDriver(ABC):
    """Runs one follower. A subclass supplies the peer and receives the outputs."""

    source: FeedSource  # of the current attempt

    def __init__(
        self,
        state: feed.FollowerState,
        sleep: Callable[[float], Awaitable[None]],
        random: Callable[[], float],
    ) -> None:
        self.state = state
        self._library = get_async_library()
        self._sleep = sleep
        self._random = random
        self._operation: feed.Effect | None = None  # the effect whose result is the next input
        self._stream: FeedStream | None = None
        self._stream_opened_at = 0.0
        self._unread_batches: list[tuple[feed.FeedFrame, ...]] = []
        self._has_received_frames = False  # on this stream
        self._has_unflushed_outputs = False
        # One cancel scope serves a whole stream, because moving its deadline is cheaper than a new scope.
        self._scope = self._library.CancelScope()
        self._timeout: Timer | None = None
        self._timeout_at = inf
        self._side_timers: dict[Timer, float] = {}  # the deadlines of `STABLE` and `OVERLAP`
        self._requested_delay_s = 0.0

    @abstractmethod
    def create_source(self) -> FeedSource:
        """Called at the start of each attempt."""

    @abstractmethod
    def handle_output(self, output: FeedOutput) -> None: ...

    @abstractmethod
    async def flush_outputs(self) -> None:
        """Wait until the consumer has accepted the outputs so far. This is the stream's backpressure."""

    async def submit_outputs(self) -> None:  # noqa: B027 (optional)
        """Called after the outputs of one input, which are one transaction. It must not be cancellable."""

    def claim_name(self, node: str) -> feed.NameGranted | feed.NameRefused:
        return feed.NameGranted()

    async def wait_until_committed(self) -> None:
        """Wait until the last `CommitPosition` is durable."""
        await self._library.lowlevel.checkpoint()

    def open_stream(self, request: feed.OpenStream) -> AbstractAsyncContextManager[FeedStream]:
        return self.source.open_sse_stream(request)

    async def follow_peer(self, started: feed.FollowerStarted) -> None:
        """Follow the peer until cancelled."""
        await self._apply_input(started)
        try:
            while True:
                match self._operation:
                    case feed.OpenStream(cursor) if not is_sendable(cursor):
                        await self._apply_input(feed.StreamRefused(414, "its cursor is too long to send"))
                    case feed.OpenStream() as request:
                        await self._run_stream(request)
                    case feed.StartTimer(timer, backoff_count):
                        await self._apply_backpressure()
                        delay_s = get_retry_delay_s(
                            timer, backoff_count, self.source.settings, self._random()
                        )
                        await self._sleep(max(delay_s, self._requested_delay_s))
                        await self._apply_input(feed.TimeoutExpired(timer))
                    case _:
                        await self._apply_input(await self._perform_operation())
        finally:
            await self._apply_input(feed.FollowerStopped())

    @contextmanager
    def suspend_timeout(self) -> Iterator[None]:
        """Stop the running timeout for this block, and restart it afterwards."""
        timeout = self._timeout
        self._set_timeout(None)
        try:
            yield
        finally:
            self._set_timeout(timeout)

    async def _run_stream(self, request: feed.OpenStream) -> None:
        """Perform `OpenStream` and the operations after it, up to `CloseStream`."""
        self._requested_delay_s, self._has_received_frames = 0, False
        stream = None
        close_input: feed.FollowerInput
        try:
            with self._library.CancelScope(deadline=self._timeout_at) as self._scope:
                async with self.open_stream(request) as stream:
                    self._stream, self._stream_opened_at = stream, self._library.current_time()
                    await self._apply_input(stream.result)
                    while self._stream:
                        await self._apply_input(await self._perform_operation())
        except TransportError as error:
            close_input = feed.StreamClosed(str(error))
        else:
            close_input = self._describe_timeout(stream)
        if stream is None or self._stream:  # Otherwise the follower has already closed the stream.
            await self._apply_input(close_input)

    def _describe_timeout(self, stream: FeedStream | None) -> feed.TimeoutExpired | feed.ProtocolViolated:
        timer = self._timeout or Timer.RESPONSE
        duration = format_duration(self._get_duration_s(timer))
        if timer is Timer.IDLE and stream and stream.is_mid_frame:
            return feed.ProtocolViolated(f"a frame was incomplete after {duration}")
        if timer is Timer.IDLE:
            reason = "the stream went idle"
        elif timer is Timer.CATCH_UP:
            reason = f"its catch-up took more than {duration}"
        elif stream is None:
            reason = f"no answer within {duration}"
        elif self._has_received_frames:
            reason = NO_NAME_REASON
        else:
            reason = "its stream opened but stayed empty; a proxy may be holding it back"
        return feed.TimeoutExpired(timer, reason)

    async def _perform_operation(self) -> feed.FollowerInput:
        match self._operation:
            case feed.ReadFrames() if self._stream:
                await self._apply_backpressure()
                if self._unread_batches:
                    return feed.FramesReceived(self._unread_batches.pop())
                result = await self._stream.read_frames()
                self._has_received_frames |= result != feed.FramesReceived(())
                return result
            case feed.SendRequest(feed.RequestKind.UPTIME):
                return await self.source.fetch_uptime()
            case feed.SendRequest() as request:
                return await self.source.fetch_recent(request)
            case feed.ClaimName(node):
                return self.claim_name(node)
            case feed.CommitPosition():
                await self.wait_until_committed()
                return feed.PositionCommitted()
        raise AssertionError(f"{self._operation} is not an operation on this stream")

    async def _apply_backpressure(self) -> None:
        if self._has_unflushed_outputs:
            self._has_unflushed_outputs = False
            with self.suspend_timeout():  # A slow consumer is no fault of the peer.
                await self.flush_outputs()

    async def _apply_input(self, follower_input: feed.FollowerInput) -> None:
        # A side timer cancels nothing, so it needs no wake-up: it is reported before the next input.
        for timer in [timer for timer, at in self._side_timers.items() if self._library.current_time() > at]:
            del self._side_timers[timer]
            self.state, _ = feed.apply_input(self.state, feed.TimeoutExpired(timer))
        self.state, effects = feed.apply_input(self.state, follower_input)
        for effect in effects:
            self._perform_effect(effect)
        self._operation = effects[-1]
        await self.submit_outputs()

    def _perform_effect(self, effect: feed.Effect) -> None:
        match effect:
            case feed.DeliverEvents() | feed.EmitGap():
                self._has_unflushed_outputs = True
                self.handle_output(effect)
            case feed.CommitPosition() | feed.EmitStatus() | feed.ReportLinkState():
                self.handle_output(effect)
            case feed.StartTimer(Timer.IDLE | Timer.CATCH_UP as timer):
                self._set_timeout(timer)
            case feed.StartTimer(Timer.RESPONSE):
                self.source = self.create_source()
                self._set_timeout(Timer.RESPONSE)
            case feed.StartTimer(Timer.STABLE | Timer.OVERLAP as timer):
                self._side_timers[timer] = self._library.current_time() + self._get_duration_s(timer)
            case feed.StopTimeout():
                self._set_timeout(None)
            case feed.UnreadFrames(frames):
                self._unread_batches.append(frames)
            case feed.CloseStream():
                self._close_stream()

    def _close_stream(self) -> None:
        if self._stream:
            delay_s = min(self._stream.requested_delay_s, self.source.settings.backoff_max_s)
            # A delay past the idle deadline would postpone `feed:down`.
            idle_s = self._timeout_at - self._library.current_time() if self._timeout is Timer.IDLE else inf
            self._requested_delay_s = min(delay_s, idle_s)
        self._stream = None
        self._unread_batches.clear()
        self._side_timers.clear()

    def _set_timeout(self, timer: Timer | None) -> None:
        self._timeout = timer
        self._timeout_at = self._library.current_time() + self._get_duration_s(timer) if timer else inf
        self._scope.deadline = self._timeout_at

    def _get_duration_s(self, timer: Timer) -> float:
        match timer:
            case Timer.IDLE | Timer.CATCH_UP:
                return self.source.settings.idle_timeout_s
            case Timer.STABLE:
                return self.source.settings.heartbeat_s
            case Timer.OVERLAP:  # several round trips, measured on this link
                return self._library.current_time() - self._stream_opened_at
        return self.source.settings.answer_timeout_s


def get_retry_delay_s(timer: Timer, backoff_count: int, settings: FeedSettings, jitter: float) -> float:
    """Return the delay before the next attempt. `jitter`, in [0, 1), only shortens it, so time limits hold."""
    if timer is Timer.OLD_PEER_RETRY:
        return settings.old_peer_retry_s
    if backoff_count == 0:
        return 0
    return min(settings.backoff_min_s * 2.0 ** (backoff_count - 1), settings.backoff_max_s) * (1 - jitter / 4)
