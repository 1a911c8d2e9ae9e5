"""Indexes new audit events and deletes expired ones."""

from collections.abc import Callable

import trio

from feedmesh.actors.runtime import Runtime
from feedmesh.actors.settings import Settings
from feedmesh.actors.store.audit import index, time_index
from feedmesh.actors.store.retention import RetentionTask
from feedmesh.actors.store.retry import retry_on_store_error
from feedmesh.actors.store.rows import decode_rows, make_row_validator
from feedmesh.actors.store.store import Store, build_statement
from feedmesh.actors.wakeup import Wakeup

# Queries scan fewer unindexed events than this at negligible cost, so indexing waits for this many.
MIN_EVENTS_TO_INDEX = 1000

# Events that are indexed together share index entries. So indexing waits for a full bucket, but at most
# `MAX_BATCH_WAIT_S`, and only until no write has arrived for `WRITE_IDLE_TIMEOUT_S`.
MAX_BATCH_WAIT_S = 3
WRITE_IDLE_TIMEOUT_S = 0.2

# Events deleted per commit. This bounds how long the commit blocks other writes (tens of milliseconds).
DELETE_BATCH_SIZE = 4000


class AuditMaintenance:
    """Indexing and retention. Both change the index, so each step of either holds a lock."""

    def __init__(self, store: Store, runtime: Runtime, settings: Callable[[], Settings]) -> None:
        self.indexed_below = 0  # the events below this position are in the index
        self._written_below = 0
        self._is_index_invalid = False  # its position is unreadable, so it must be rebuilt
        self._store = store
        self._runtime = runtime
        self._index_lock = trio.StrictFIFOLock()
        self.retention = RetentionTask(
            "audit.retention", runtime, lambda: settings().audit.retention_s, self._delete_expired_events
        )
        self._run_requested = Wakeup()

    async def load_index_position(self) -> None:
        rows = await self._store.read("SELECT below FROM audit_indexed")
        positions = decode_rows(rows, make_row_validator(int), "audit_indexed", self._runtime.log)
        self._is_index_invalid = len(positions) < len(rows)
        self.indexed_below = 0 if self._is_index_invalid else max(positions, default=(0,))[0]

    def record_written(self, stop: int) -> None:
        """Record that every write below the position `stop` has committed or failed."""
        self._written_below = max(self._written_below, stop)
        if self._needs_indexing():
            self._run_requested.set()

    def _needs_indexing(self) -> bool:
        return self._written_below - self.indexed_below >= MIN_EVENTS_TO_INDEX

    def _has_full_bucket(self) -> bool:
        return self._written_below >= index.get_bucket_remainder(self.indexed_below).stop

    async def run_indexing(self) -> None:
        while True:
            self._run_requested.clear()
            await retry_on_store_error(self._index_if_needed, "audit log maintenance", self._runtime.log)
            await self._run_requested.wait()
            await self._wait_for_batch()

    async def _wait_for_batch(self) -> None:
        """Wait until a bucket is full, writes become idle, or `MAX_BATCH_WAIT_S` has elapsed."""
        with trio.move_on_after(MAX_BATCH_WAIT_S):
            while not self._has_full_bucket():
                with trio.move_on_after(WRITE_IDLE_TIMEOUT_S) as idle_scope:
                    await self._run_requested.wait()
                if idle_scope.cancelled_caught:
                    return

    async def _index_if_needed(self) -> None:
        if self._is_index_invalid or self._needs_indexing():
            async with self._index_lock:
                await self._index_new_events()

    async def _index_new_events(self) -> None:
        """Index at most one bucket, to bound how long the commit blocks other writes."""
        if self._is_index_invalid:
            await self._store.write(
                build_statement("DELETE FROM audit_index"), build_statement("DELETE FROM audit_indexed")
            )
            self._is_index_invalid = False
        if self._needs_indexing():
            positions = index.get_bucket_remainder(self.indexed_below)[
                : self._written_below - self.indexed_below
            ]
            await self._store.write(
                await index.build_addition(self._store, positions),
                build_statement("REPLACE INTO audit_indexed (rowid, below) VALUES (1, ?)", positions.stop),
            )
            self.indexed_below = positions.stop
            self.record_written(positions.stop)

    async def _delete_expired_events(self, until_ms: int) -> None:
        for clock_epoch, expired in (
            await time_index.read_ranges_by_epoch(self._store, None, until_ms)
        ).items():
            for offset in range(0, len(expired), DELETE_BATCH_SIZE):
                batch = expired[offset : offset + DELETE_BATCH_SIZE]
                async with self._index_lock:
                    indexed_positions = range(batch.start, min(batch.stop, self.indexed_below))
                    await self._store.write(
                        await index.build_removal(self._store, indexed_positions),
                        build_statement(
                            "DELETE FROM audit WHERE seq >= ? AND seq < ?", batch.start, batch.stop
                        ),
                    )
            await self._store.write(time_index.build_delete(clock_epoch, until_ms, expired.stop))
