"""One direction of a connection: a queue of data in flight, and a queue of arrived but unread data."""

import math
from collections import deque
from collections.abc import Callable

import trio

from feedmesh.transport import error_messages
from feedmesh.transport.interface import TransportError
from feedmesh.transport.memory.link import NetworkLink
from feedmesh.transport.wait_queue import WaitQueue

# A writer blocks while this many bytes are unread: about the size of a TCP connection's two kernel buffers.
WINDOW_BYTES = 256 * 1024

# Under a bandwidth limit, a large write is split into chunks that each take this long to transmit.
_CHUNK_DURATION_S = 0.25

# Headers, closes and resets are queued in order with the data, as callbacks that run on arrival.
ControlCallback = Callable[[], None]


class Pipe(WaitQueue):
    """A unidirectional channel with latency, a bandwidth limit and backpressure.

    It is also the wait queue of both ends: the writer waits for capacity, and the reader waits for data.
    """

    def __init__(
        self, link: NetworkLink, *, message_mode: bool, on_limit: ControlCallback | None = None
    ) -> None:
        super().__init__()
        self._link = link
        self._message_mode = message_mode  # if true, each read returns exactly one write
        self._on_limit = on_limit  # called when the link's `break_after_bytes` is exceeded
        self._in_flight: deque[tuple[float, bytes | ControlCallback]] = deque()
        self._arrived: deque[bytes] = deque()
        self._timer_deadline = math.inf
        self._unread_bytes = 0
        self._counted_bytes = 0  # toward `break_after_bytes`
        self._first_chunk_is_throttled = False  # its arrival time includes the transmission delay
        self._write_closed = False
        self.ended = False
        self.failure: str | None = None

    # The writer's end.

    async def wait_for_capacity(self) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        while self._unread_bytes >= WINDOW_BYTES and not self._write_closed:
            await self.wait()
        if self._write_closed:
            # A reset cancels the server's writer. It can arrive between the writer's wakeup and its run.
            await trio.lowlevel.checkpoint_if_cancelled()
            raise TransportError(error_messages.CONNECTION_CLOSED)

    def enqueue(self, item: bytes | ControlCallback) -> None:
        if isinstance(item, bytes):
            self._unread_bytes += len(item)
        arrival_time = self._link.get_arrival_time()
        if not self._in_flight:
            self._set_timer(arrival_time)
        self._in_flight.append((arrival_time, item))

    def close_write_end(self) -> None:
        """Make pending and later `wait_for_capacity` calls raise `TransportError`."""
        self._write_closed = True
        self.wake_all()

    # The reader's end.

    async def read(self) -> bytes | None:
        """Wait for data and return it. Return `None` at EOF; raise `TransportError` if the pipe failed."""
        if self._link.slice_bytes:
            await trio.lowlevel.checkpoint()  # let other tasks run between slices
        elif self._arrived or self.ended or self.failure:
            await trio.lowlevel.checkpoint_if_cancelled()
        while not self._arrived:
            if self.failure:
                raise TransportError(self.failure)
            if self.ended:
                return None
            await self.wait()
        data = self._pop_arrived_data()
        was_full = self._unread_bytes >= WINDOW_BYTES
        self._unread_bytes -= len(data)
        if was_full:
            self.wake_all()
        return data

    def set_eof(self) -> None:
        self.ended = True
        self.wake_all()

    def set_failure(self, reason: str) -> None:
        """Fail the pipe with `reason`. Arrived data can still be read; data in flight is discarded."""
        self._in_flight.clear()
        self._on_limit = None  # break the reference cycle through the connection
        if not self.ended:
            self.failure = self.failure or reason
        self.wake_all()

    def close_read_end(self) -> None:
        """Discard all unread data and fail the pipe, because the reader has closed."""
        self._arrived.clear()
        self.set_failure(error_messages.CONNECTION_CLOSED)

    def _pop_arrived_data(self) -> bytes:
        if self._message_mode:
            return self._arrived.popleft()
        if size := self._link.slice_bytes:
            data = self._arrived.popleft()
            if len(data) > size:
                # Split the whole chunk now: taking one slice per read would copy the remainder each time.
                self._arrived.extendleft(
                    data[offset : offset + size] for offset in range(size, len(data), size)[::-1]
                )
            return data[:size]
        data = b"".join(self._arrived)
        self._arrived.clear()
        if (rng := self._link.split_rng) and 0 < (offset := int(rng.random() * 2 * len(data))) < len(data):
            self._arrived.append(data[offset:])  # half of all reads end at a random byte
            return data[:offset]
        return data

    # Delivery.

    def reschedule_in_flight(self) -> None:
        """After the link heals, reschedule all data in flight as if it were sent now."""
        self._counted_bytes = 0
        if self._in_flight:
            arrival_time = self._link.get_arrival_time()
            self._in_flight = deque((arrival_time, item) for _, item in self._in_flight)
            self._set_timer(arrival_time)

    def _set_timer(self, arrival_time: float) -> None:
        if arrival_time < self._timer_deadline:
            self._timer_deadline = arrival_time
            self._link.timers.call_at(arrival_time, self._deliver_due_items)

    def _deliver_due_items(self, now: float) -> None:
        link = self._link
        if self._timer_deadline > now:
            return  # a stale timer, superseded by `reschedule_in_flight`
        self._timer_deadline = math.inf
        while self._in_flight and not link.dropping:
            arrival_time, item = self._in_flight[0]
            if arrival_time > now:
                self._set_timer(arrival_time)
                return
            self._in_flight.popleft()
            if not isinstance(item, bytes):
                item()
            elif link.bandwidth and not self._first_chunk_is_throttled:
                self._throttle_chunk(item, link.bandwidth, now)
            else:
                self._first_chunk_is_throttled = False
                self._deliver_chunk(item)

    def _throttle_chunk(self, data: bytes, bandwidth: float, now: float) -> None:
        size = len(data) if self._message_mode else max(1, int(bandwidth * _CHUNK_DURATION_S))
        if len(data) > size:
            self._in_flight.appendleft((now, data[size:]))
        self._in_flight.appendleft((now + min(size, len(data)) / bandwidth, data[:size]))
        self._first_chunk_is_throttled = True

    def _deliver_chunk(self, data: bytes) -> None:
        limit = self._link.break_after_bytes
        if limit is not None and self._on_limit:
            remaining_bytes = limit - self._counted_bytes
            self._counted_bytes += len(data)
            if len(data) > remaining_bytes:
                if remaining_bytes > 0 and not self._message_mode:
                    self._arrived.append(data[:remaining_bytes])
                self._on_limit()
                return
        if not self.failure:
            self._arrived.append(data)
            self.wake_all()
