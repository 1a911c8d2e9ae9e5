"""The audit log's actor. An event is committed first, and only then published and acknowledged."""

from collections.abc import Callable, Sequence

import trio

from feedmesh.actors.events import lineage
from feedmesh.actors.events.bus import Bus
from feedmesh.actors.events.envelope import MAX_ID_CHARS, Envelope
from feedmesh.actors.events.timestamps import format_timestamp
from feedmesh.actors.responses import Count
from feedmesh.actors.runtime import Runtime, StoreError
from feedmesh.actors.settings import Settings
from feedmesh.actors.store.audit import counts, lifecycle, list_query, rows, time_index
from feedmesh.actors.store.audit.entries import Entry
from feedmesh.actors.store.audit.maintenance import AuditMaintenance
from feedmesh.actors.store.audit.selection import AuditSelection
from feedmesh.actors.store.store import MAX_SLOW_READS, STORE_RETRY_INTERVAL_S, Store
from feedmesh.actors.wakeup import Wakeup

# The node's own records are buffered while the store is failing. Beyond this many (a few megabytes), new
# records are dropped.
MAX_PENDING_RECORDS = 50_000


class UnknownEventError(Exception):
    """The event id does not belong to this log."""


class AuditLog:
    """Appends, lists and counts audit events, both those from clients and the node's own records."""

    def __init__(self, store: Store, bus: Bus, runtime: Runtime, settings: Callable[[], Settings]) -> None:
        self._store = store
        self._bus = bus
        self._runtime = runtime
        self._settings = settings
        self._id_prefix = runtime.new_id()[: rows.ID_PREFIX_CHARS]
        self._last_time_entry = time_index.TimeIndexEntry()
        self._last_write_done = trio.Event()
        self._last_write_done.set()
        self._maintenance = AuditMaintenance(store, runtime, settings)
        self._pending_records: list[tuple[Entry, str | None]] = []  # (entry, root_id)
        self._pending_errors: set[str] = set()
        self._record_added = Wakeup()
        self._save_lock = trio.StrictFIFOLock()
        self._read_limiter = trio.CapacityLimiter(MAX_SLOW_READS)
        lifecycle.LifecycleRecorder(bus, self._enqueue_record)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        if self._store.initial_schema_version:  # A new database has nothing to load.
            await self._maintenance.load_index_position()
            last = await time_index.read_last_entry(self._store)
            # Retention may have emptied the log. New positions must not be below `indexed_below`, or
            # queries would treat the new events as already indexed.
            self._last_time_entry = last._replace(stop=max(last.stop, self._maintenance.indexed_below))
            self._maintenance.record_written(self._last_time_entry.stop)
        for entry in lifecycle.build_boot_entries(self._store.initial_schema_version):
            self._enqueue_record(entry)
        await self.flush_records()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._maintenance.run_indexing)
            nursery.start_soon(self._maintenance.retention.run)
            task_status.started()
            while True:
                if not self._pending_records:
                    self._record_added.clear()
                    await self._record_added.wait()
                if not await self.flush_records():
                    await trio.sleep(STORE_RETRY_INTERVAL_S)

    def apply_settings(self) -> None:
        self._maintenance.retention.apply_settings()

    # Writing

    async def append(
        self, entries: Sequence[Entry], find_root_on_bus: Callable[[str], str | None]
    ) -> list[str]:
        """Store all `entries` and return each as JSON, or store none and raise `StoreError`.

        An entry inherits its parent's root, which is looked up in the log and then with `find_root_on_bus`.
        If neither has the parent, the parent's id is used as the root id.
        """
        parent_ids = [entry.parent_event_id or None for entry in entries]
        unique_parent_ids = dict.fromkeys(filter(None, parent_ids))
        stored_roots = dict(await rows.read_stored_ids(self._store, unique_parent_ids))
        roots = {
            id_: stored_roots.get(id_) or find_root_on_bus(id_) or id_[:MAX_ID_CHARS]
            for id_ in unique_parent_ids
        }
        return await self._write_entries(entries, [roots[id_] if id_ else None for id_ in parent_ids])

    async def _write_entries(self, entries: Sequence[Entry], root_ids: Sequence[str | None]) -> list[str]:
        # There is no checkpoint between assigning positions and queueing the write, so writes commit in
        # position order.
        time_entry = self._last_time_entry = self._last_time_entry.build_next(
            self._runtime.get_time_ms(), len(entries)
        )
        new_rows = rows.build_rows(entries, root_ids, time_entry, self._id_prefix)
        previous_done, done = self._last_write_done, trio.Event()
        self._last_write_done = done
        try:
            await self._store.write(rows.build_insert(new_rows), time_index.build_insert(time_entry))
        finally:
            # Writers that shared a commit resume in any order. To publish in position order, each waits for
            # the previous one, even if its own write failed or was cancelled.
            if not previous_done.is_set():
                with trio.CancelScope(shield=True):
                    await previous_done.wait()
            done.set()  # The next writer resumes only after this one has published.
        self._publish_entries(entries, root_ids, time_entry.start)
        self._maintenance.record_written(time_entry.stop)
        return [row[-1] for row in new_rows]

    def _publish_entries(self, entries: Sequence[Entry], root_ids: Sequence[str | None], start: int) -> None:
        """Publish `entries`. Envelopes reuse the audit event ids, so `parentEventId` is valid on the bus."""
        settings = self._settings()
        node, off_bus = settings.node.name, settings.audit.off_bus
        at = format_timestamp(self._runtime.get_time_ms())
        envelopes = []
        for position, (entry, root_id) in enumerate(zip(entries, root_ids, strict=True), start):
            if entry.event not in off_bus and type(entry) is not lifecycle.PublishedEntry:
                id_ = rows.format_event_id(self._id_prefix, position)
                parent_id = entry.parent_event_id[:MAX_ID_CHARS] if entry.parent_event_id else None
                agent_id = entry.agent_id[:MAX_ID_CHARS] if entry.agent_id else None
                summary = f"{entry.event} {entry.status}, from {entry.source}"
                envelopes.append(
                    Envelope(
                        id_, root_id or id_, node, "audit", entry.event, at, summary, parent_id, agent_id, id_
                    )
                )
        self._bus.enqueue_envelopes(envelopes)

    # The node's own records

    def record_error(self, cause: str) -> None:
        """Queue a `system.error` record, unless one with the same `cause` is already pending."""
        if cause not in self._pending_errors and len(self._pending_records) < MAX_PENDING_RECORDS:
            self._pending_errors.add(cause)
            self._enqueue_record(lifecycle.build_error_entry(cause))

    def _enqueue_record(self, entry: Entry) -> None:
        if len(self._pending_records) >= MAX_PENDING_RECORDS:
            return
        origin = lineage.current.get() or lineage.Lineage(None)
        if origin.parent_id:
            entry.parent_event_id = origin.parent_id
        self._pending_records.append((entry, origin.root_id))
        self._record_added.set()
        if len(self._pending_records) == MAX_PENDING_RECORDS:
            self._runtime.log(
                f"the audit log's buffer is full ({MAX_PENDING_RECORDS:,} records): "
                "dropping the node's own records until the buffer is written"
            )

    async def flush_records(self) -> bool:
        """Write the pending records. If the write fails, keep them pending and return `False`."""
        async with self._save_lock:
            batch, self._pending_records = self._pending_records, []
            if batch:
                try:
                    await self._write_entries(*zip(*batch, strict=True))
                except StoreError:
                    self._pending_records = (batch + self._pending_records)[:MAX_PENDING_RECORDS]
                    return False
                self._pending_errors.clear()
        return True

    # Reading

    async def list_events(
        self, selection: AuditSelection, limit: int, before: str | None = None
    ) -> list[bytes]:
        """Return the JSON of up to `limit` selected events older than the event `before`, newest first.

        Raises `UnknownEventError` if `before` was never in this log, and `PageTooLargeError`.
        """
        stop = self._last_time_entry.stop if before is None else await self._resolve_position(before)
        ranges = await time_index.read_ranges(self._store, selection.since_ms, selection.until_ms, stop)
        async with self._read_limiter:
            return await list_query.list_events(
                self._store, selection, ranges, self._maintenance.indexed_below, limit
            )

    async def count_events(self, selection: AuditSelection) -> list[Count]:
        ranges = await time_index.read_ranges(
            self._store, selection.since_ms, selection.until_ms, self._last_time_entry.stop
        )
        async with self._read_limiter:
            return await counts.count_by_event(
                self._store, selection, ranges, self._maintenance.indexed_below
            )

    async def _resolve_position(self, id_: str) -> int:
        """Return the position of event `id_`, even if retention deleted it, so that paging does not fail."""
        position = rows.parse_position(id_)
        if position is None or position >= self._last_time_entry.stop:
            raise UnknownEventError
        if any(found.id != id_ for found in await rows.read_stored_ids(self._store, [id_])):
            raise UnknownEventError
        return position
