"""A bus subscription in the form of an async iterator, as an alternative to callbacks."""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Self

import trio

from feedmesh.actors.events.data_size import estimate_data_bytes
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import EventBatch
from feedmesh.actors.events.gaps import UpstreamGaps
from feedmesh.actors.wakeup import Wakeup

# The bus never blocks on a subscriber, so a consumer with more buffered events than this gets `Lagged`.
MAX_BUFFERED_EVENTS = 100_000
# So does one whose buffered events have more `data` than this, which is about the size of that many events.
MAX_BUFFERED_DATA_BYTES = 64 * 1024 * 1024

BatchSubscriber = Callable[[Sequence[Envelope]], object]


class Lagged(Exception):
    """A `bus.stream()` consumer fell too far behind. It received every earlier event and receives no more."""


class EventStream:
    """Buffers matching events from its creation until `close`, `with` block exit or garbage collection."""

    def __init__(
        self, gaps: UpstreamGaps, subscribe: Callable[[BatchSubscriber], Callable[[], None]]
    ) -> None:
        self._gaps = gaps
        self._buffer: deque[Envelope] = deque()
        self._data_bytes = 0
        self._changed = Wakeup()
        self._close_reason: Exception | None = None
        # The bus has only a weak reference to the stream, so a `break` out of `async for` unsubscribes.
        stream = weakref.proxy(self)
        self._unsubscribe = weakref.finalize(
            self, subscribe(lambda envelopes: stream._handle_batch(envelopes))
        )

    def _handle_batch(self, envelopes: Sequence[Envelope]) -> None:
        if len(self._buffer) > MAX_BUFFERED_EVENTS:
            self._close_with_reason(
                Lagged(f"the stream's consumer fell more than {MAX_BUFFERED_EVENTS:,} events behind the bus")
            )
        elif self._data_bytes > MAX_BUFFERED_DATA_BYTES:
            self._close_with_reason(
                Lagged(f"the stream's consumer has over {MAX_BUFFERED_DATA_BYTES >> 20} MiB of unread `data`")
            )
        elif matches := self._gaps.select_events(EventBatch.from_envelopes(envelopes, 1)).envelopes:
            self._buffer += self._gaps.convert_events(matches)
            self._data_bytes += sum(estimate_data_bytes(event.data) for event in matches if event.data)
            self._changed.set()

    def _close_with_reason(self, close_reason: Exception) -> None:
        self._unsubscribe()
        self._close_reason = close_reason
        self._changed.set()

    def fail_after_shutdown(self) -> None:
        """Make iteration raise `trio.ClosedResourceError` once the buffered events have been read."""
        if self._close_reason is None:
            self._close_with_reason(trio.ClosedResourceError("this node has stopped"))

    def close(self) -> None:
        self._close_with_reason(StopAsyncIteration())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Envelope:
        await trio.lowlevel.checkpoint_if_cancelled()
        while not self._buffer:
            if self._close_reason:
                raise self._close_reason
            await self._changed.wait()
        event = self._buffer.popleft()
        if event.data:
            self._data_bytes -= estimate_data_bytes(event.data)
        return event
