"""The store actor. A write is acknowledged after its commit, and queued writes share one commit."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf

import trio

from feedmesh.actors.runtime import (
    CommitTimeoutError,
    Database,
    Row,
    SqlValue,
    Statement,
    StoreError,
    Transaction,
)
from feedmesh.actors.store.migrations import MIGRATIONS
from feedmesh.actors.store.rows import decode_rows
from feedmesh.transport.background import open_background_nursery
from feedmesh.transport.channels import send_without_yielding

# Further writers block until the queue has capacity. This also bounds the duration of one commit.
MAX_QUEUED_WRITES = 256

# The concurrency limit for reads that a client can make slow. The database has more readers than this, so
# that other reads are not blocked. Each reader is a process, which takes memory.
MAX_SLOW_READS = 2

# The delay before a failed store operation is retried.
STORE_RETRY_INTERVAL_S = 5

# A health check reports a commit that takes longer than this. Typical monitors wait a few seconds.
HEALTH_TIMEOUT_S = 2
# A health check reuses a commit's result for this long, so that callers cannot keep the disk busy.
_HEALTH_CACHE_S = 1

_NODE_STOPPED_MESSAGE = "the node stopped before the write was confirmed"


@dataclass(slots=True)
class _PendingWrite:
    """A queued transaction, and the trio task that is waiting for its commit."""

    transaction: Transaction
    error_message: str | None = _NODE_STOPPED_MESSAGE
    is_done: bool = False
    waiter: trio.lowlevel.Task | None = None

    def mark_done(self) -> None:
        self.is_done = True
        if self.waiter:
            trio.lowlevel.reschedule(self.waiter)

    async def wait_uncancelled(self) -> None:
        """Wait for `mark_done`, ignoring cancellation. Cheaper than a `trio.Event` in a shielded scope."""
        if not self.is_done:
            self.waiter = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)


class Store:
    """Serializes writes to the database with group commit, and passes reads through."""

    def __init__(self, database: Database, log: Callable[[str], None]) -> None:
        self.log = log
        self._database = database
        self._writes, self._inbox = trio.open_memory_channel[_PendingWrite](MAX_QUEUED_WRITES)
        self.initial_schema_version = 0  # before this boot's migrations; 0 for a new database
        self.commit_count = 0
        self.commit_seconds = 0.0
        self.failed_write_count = 0
        self.timeout_message: str | None = None  # set while writes are rejected behind a hung commit
        self.on_timeout: Callable[[], None] = lambda: None  # called when `timeout_message` is set
        self._commit_start_time: float | None = None  # of the commit in progress
        self._commit_waiters = trio.lowlevel.ParkingLot()
        self._failure: str | None = None  # why the last commit failed
        self._next_probe_time = -inf

    async def migrate(self) -> None:
        self.initial_schema_version = await self._database.migrate(MIGRATIONS)

    async def run(self) -> None:
        group: list[_PendingWrite] = []
        try:
            async for first in self._inbox:
                group = [first, *self._drain_inbox()]
                start_time = self._commit_start_time = trio.current_time()
                try:
                    error_messages = await self._database.commit([write.transaction for write in group])
                except CommitTimeoutError as timeout:
                    error_messages = await self._wait_for_hung_commit(timeout)
                self._record_commit_result(error_messages[0] if all(error_messages) else None)
                self.commit_count += 1
                self.commit_seconds += trio.current_time() - start_time
                for write, error_message in zip(group, error_messages, strict=True):
                    self._finish_write(write, error_message)
                group = []
        finally:
            self._writes.close()
            for write in group + self._drain_inbox():
                write.mark_done()

    def _finish_write(self, write: _PendingWrite, error_message: str | None) -> None:
        self.failed_write_count += error_message is not None
        write.error_message = error_message
        write.mark_done()

    async def _wait_for_hung_commit(self, timeout: CommitTimeoutError) -> Sequence[str | None]:
        """Return the commit's result. Until it is known, reject later writes, which is always safe."""

        async def reject_writes() -> None:
            await trio.sleep(HEALTH_TIMEOUT_S)  # The node itself may have been suspended.
            self.timeout_message = str(timeout)
            self.on_timeout()
            async for write in self._inbox:
                self._finish_write(write, self.timeout_message)

        self.log(str(timeout))
        try:
            async with open_background_nursery() as nursery:
                nursery.start_soon(reject_writes)
                error_messages = await timeout.wait_for_result()
        finally:
            self.timeout_message = None
        return error_messages

    def _record_commit_result(self, failure: str | None) -> None:
        if failure != self._failure:
            self.log(f"the store is failing: {failure}" if failure else "the store has recovered")
        self._failure, self._commit_start_time = failure, None
        # On a nearly full disk a probe can succeed where real writes fail, so a failure is kept for longer.
        self._next_probe_time = trio.current_time() + (STORE_RETRY_INTERVAL_S if failure else _HEALTH_CACHE_S)
        self._commit_waiters.unpark_all()

    async def find_failure(self) -> str | None:
        """Return why the store cannot commit, or `None`. Without a recent commit, it makes an empty one."""
        now = trio.current_time()
        if now >= self._next_probe_time:
            if self._commit_start_time is None:
                self._commit_start_time = now
                with suppress(trio.WouldBlock, trio.ClosedResourceError):
                    self._writes.send_nowait(_PendingWrite(()))
            with trio.move_on_at(self._commit_start_time + HEALTH_TIMEOUT_S) as timeout_scope:
                await self._commit_waiters.park()
            if timeout_scope.cancelled_caught:
                return self._failure or f"a commit has not finished within {HEALTH_TIMEOUT_S} s"
        return self._failure

    def _drain_inbox(self) -> list[_PendingWrite]:
        return [self._inbox.receive_nowait() for _ in range(self._inbox.statistics().current_buffer_used)]

    async def write(self, *transaction: Statement) -> None:
        """Return once all statements are durable, or raise `StoreError` with none of them applied.

        Writes commit in call order. A queued write cannot be withdrawn, so the wait ignores cancellation:
        the caller can always publish what it has committed, even during shutdown.
        """
        write = await self._enqueue_write(transaction)
        await write.wait_uncancelled()
        if write.error_message is not None:
            raise StoreError(write.error_message)

    async def _enqueue_write(self, transaction: Transaction) -> _PendingWrite:
        write = _PendingWrite(transaction)
        try:
            await send_without_yielding(self._writes, write)
        except trio.ClosedResourceError:
            raise StoreError(_NODE_STOPPED_MESSAGE) from None
        return write

    async def read(self, sql: str, *parameters: SqlValue) -> list[Row]:
        """Run a query. Reads bypass the write queue, so a slow read delays no write."""
        return await self._database.query(sql, parameters)

    async def read_items[T](
        self, table: str, decode: Callable[[Row], T], sql: str, *parameters: SqlValue
    ) -> list[T]:
        """Run a query and decode its rows. An unreadable row is logged, by its first column, and skipped."""
        return decode_rows(await self.read(sql, *parameters), decode, table, self.log)


def build_statement(sql: str, *parameters: SqlValue) -> Statement:
    return Statement(sql, [parameters])
