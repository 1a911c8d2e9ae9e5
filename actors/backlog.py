"""The send queue of one stream. Readers share encoded pages, so each page counts once in the budget."""

from dataclasses import dataclass

import trio

from feedmesh.actors.feed import Cursor
from feedmesh.transport.budget import Reservation
from feedmesh.transport.wait_queue import PacedWaitQueue

# The Python objects around a queued page, which outweigh a page of one small event.
_CHUNK_OVERHEAD_BYTES = 100


@dataclass(slots=True)
class Chunk:
    """An encoded page, and the number of backlogs that contain it."""

    data: bytes
    cursor: Cursor  # the reader's cursor after it has received this page
    reference_count: int = 0


class Backlog:
    """The chunks that one reader has yet to receive, including those being sent."""

    def __init__(self, reservation: Reservation, wait_queue: PacedWaitQueue, *, copies_pages: bool) -> None:
        """`reservation` and `wait_queue` are shared by all of a node's backlogs."""
        self.copies_pages = copies_pages  # Sending to this reader copies each page, even a single one.
        self.scope = trio.CancelScope()  # cancelled to disconnect the reader
        self.size_bytes = 0
        self.can_resume = False  # from the history, so that the reader need not be disconnected when it lags
        self.is_lagging = False  # chunks were dropped, and no more are accepted
        self.cursor: Cursor | None = None  # after the chunks that have been taken for sending
        self._sending_count = 0
        self._copied_bytes = 0
        self._chunks: list[Chunk] = []
        self._reservation = reservation
        self._wait_queue = wait_queue

    def append_chunk(self, chunk: Chunk) -> None:
        if chunk.data and not self.is_lagging and not self.scope.cancel_called:
            self._change_reference_count(chunk, 1)
            self._chunks.append(chunk)
            self._wait_queue.wake(self)

    async def wait_for_chunks(self, max_bytes: int) -> list[bytes]:
        """Return the oldest chunks that fit in `max_bytes`, and at least one. They stay in the backlog.

        Returns no chunk if the reader is lagging.
        """
        if self._chunks:
            await self._wait_queue.wait_for_turn(self)
        while not self._chunks and not self.is_lagging:
            await self._wait_queue.wait(self)
        chunks: list[bytes] = []
        for chunk in self._chunks:
            max_bytes -= len(chunk.data)
            if chunks and max_bytes < 0:
                break
            chunks.append(chunk.data)
            self.cursor = chunk.cursor
        self._sending_count = len(chunks)
        return chunks

    def drop_unsent_chunks(self) -> None:
        self.is_lagging = True
        while len(self._chunks) > self._sending_count:
            self._change_reference_count(self._chunks.pop(), -1)
        self._wait_queue.wake(self)

    def remove_chunks(self, count: int) -> None:
        self._sending_count = 0
        for chunk in self._chunks[:count]:
            self._change_reference_count(chunk, -1)
        del self._chunks[:count]

    def set_copied_bytes(self, size: int) -> None:
        """Set the memory that the send in progress takes besides the shared chunks."""
        if size != self._copied_bytes:
            self._reservation.set_size(self._reservation.size + size - self._copied_bytes)
            self._copied_bytes = size

    def close(self) -> None:
        """Disconnect the reader and release its chunks."""
        self.scope.cancel()
        self.remove_chunks(len(self._chunks))

    def _change_reference_count(self, chunk: Chunk, change: int) -> None:
        chunk.reference_count += change
        self.size_bytes += change * len(chunk.data)
        if chunk.reference_count == (change > 0):  # its first reference, or its last
            size = len(chunk.data) + _CHUNK_OVERHEAD_BYTES
            self._reservation.set_size(self._reservation.size + change * size)
