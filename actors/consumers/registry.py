"""Every consumer's committed cursor, and the operations that change one."""

import re
from collections.abc import Callable, Sequence
from weakref import WeakValueDictionary

import msgspec
import trio
from msgspec import Struct

from feedmesh.actors import feed
from feedmesh.actors.events.envelope import DraftFields
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.timestamps import format_timestamp, normalize_timestamp
from feedmesh.actors.feed import Cursor
from feedmesh.actors.history import History
from feedmesh.actors.responses import ConsumerStatus, ConsumerType
from feedmesh.actors.runtime import Runtime, Statement
from feedmesh.actors.store.rows import StoredTime
from feedmesh.actors.store.store import Store, build_statement

# Any caller with `read` can create one, and each adds a time series to the metrics.
MAX_REMOTE_CONSUMERS = 1000

# A name needs no escaping in a URL path, a shell or a metric label.
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


class ConsumerConflictError(RuntimeError):
    """The operation is impossible in the current state of the consumer or the node."""


class UnknownConsumerError(LookupError):
    """No consumer has the name."""


class ConsumerRecord(Struct, frozen=True, array_like=True):
    name: str
    type: ConsumerType
    cursor: str
    updated_at: StoredTime


class OpenConsumer(Struct):
    """How the registry reaches an embedded consumer that is open."""

    interrupt: Callable[[], None]  # ends its wait for events
    rewound_cursor: Cursor | None = None  # committed, but not yet applied to its reader


def check_consumer_name(name: str) -> None:
    if not isinstance(name, str) or not _NAME_PATTERN.fullmatch(name):
        raise ValueError(
            "a consumer's name must have 1 to 128 letters, digits, `.`, `_` or `-`, "
            f"and start with a letter or a digit, got {name!r:.60}"
        )


class ConsumerRegistry:
    """Mirrors the `consumers` table. A change holds the name's lock, and applies here after its commit."""

    def __init__(self, history: History, store: Store, runtime: Runtime) -> None:
        self.records: dict[str, ConsumerRecord] = {}
        self.open_consumers: dict[str, OpenConsumer] = {}
        self.is_stopped = False
        self.history = history
        self.store = store
        self.runtime = runtime
        self._locks: WeakValueDictionary[str, trio.StrictFIFOLock] = WeakValueDictionary()

    async def load_records(self) -> None:
        if not self.store.initial_schema_version:
            return  # A new database has nothing to load.
        records = await self.store.read_items(
            "consumers", lambda row: msgspec.convert(row, ConsumerRecord), "SELECT * FROM consumers"
        )
        self.records = {record.name: record for record in records}

    def stop_consumers(self) -> None:
        """Make the consumers that outlive the node raise `trio.ClosedResourceError`."""
        self.is_stopped = True
        for consumer in self.open_consumers.values():
            consumer.interrupt()

    def get_lock(self, name: str) -> trio.StrictFIFOLock:
        return self._locks.setdefault(name, trio.StrictFIFOLock())

    def check_history_enabled(self) -> None:
        if not self.history.is_enabled:
            raise ConsumerConflictError(
                "a consumer needs the history, which is off on this node: set `events.history` to true"
            )

    def get_status(self, name: str) -> ConsumerStatus:
        record = self._get_record(name)
        lag = self.history.count_events_after(feed.parse_cursor(record.cursor) or Cursor("", 0))
        updated_at = format_timestamp(record.updated_at)
        return ConsumerStatus(name, record.type, record.cursor, lag, updated_at, name in self.open_consumers)

    def list_statuses(self) -> list[ConsumerStatus]:
        return [self.get_status(name) for name in sorted(self.records)]

    def _get_record(self, name: str) -> ConsumerRecord:
        if name not in self.records:
            raise UnknownConsumerError(f"no consumer is named {name!r:.140}")
        return self.records[name]

    def resolve_cursor(self, text: str, event_filter: Filter) -> Cursor:
        """Resolve `start`, `now` or a cursor. Raises `ValueError`."""
        if text == "now":
            return self.history.cursor
        if text == feed.START:
            return self.history.resolve_cursor(text, event_filter)
        cursor, newest = feed.parse_cursor(text) if isinstance(text, str) else None, self.history.cursor
        if cursor is None:
            raise ValueError(f"`cursor` must be `start`, `now` or a cursor, got {text!r:.60}")
        if cursor.boot == newest.boot and cursor.position > newest.position:
            raise ValueError(f"`cursor` {text} is ahead of the newest event, {newest}")
        return cursor

    async def commit_cursor(
        self,
        name: str,
        consumer_type: ConsumerType,
        cursor: Cursor,
        statements: Sequence[Statement] = (),
        drafts: Sequence[DraftFields] = (),
    ) -> None:
        """Commit `cursor`, `statements` and `drafts` in one transaction. The caller holds the name's lock."""
        record = ConsumerRecord(name, consumer_type, str(cursor), self.runtime.get_time_ms())
        upsert = build_statement(
            "REPLACE INTO consumers VALUES (?, ?, ?, ?)", *msgspec.structs.astuple(record)
        )
        await self.history.publish_atomically(drafts, [upsert, *statements])
        self.records[name] = record

    async def save_remote_cursor(self, name: str, cursor_text: str) -> None:
        """Create the remote consumer `name`, or set its cursor."""
        check_consumer_name(name)
        self.check_history_enabled()
        cursor = self.resolve_cursor(cursor_text, Filter())
        async with self.get_lock(name):
            record = self.records.get(name)
            if name in self.open_consumers or (record and record.type == "embedded"):
                raise ConsumerConflictError(f"consumer {name} belongs to the node's app: use another name")
            if record is None and self._count_remote_consumers() > MAX_REMOTE_CONSUMERS:
                raise ConsumerConflictError(
                    f"the node has reached its limit of {MAX_REMOTE_CONSUMERS:,} remote consumers: delete one"
                )
            await self.commit_cursor(name, "remote", cursor)

    def _count_remote_consumers(self) -> int:
        """Include those that are being created."""
        stored_count = sum(record.type == "remote" for record in self.records.values())
        return stored_count + sum(
            lock.locked() for name, lock in self._locks.items() if name not in self.records
        )

    async def rewind_consumer(self, name: str, target: str) -> None:
        """Move any consumer to `target`, in either direction. Its state is kept."""
        self.check_history_enabled()
        cursor = await self._find_cursor(target)
        async with self.get_lock(name):
            await self.commit_cursor(name, self._get_record(name).type, cursor)
            if consumer := self.open_consumers.get(name):
                consumer.rewound_cursor = cursor
                consumer.interrupt()

    async def _find_cursor(self, target: str) -> Cursor:
        """Return the cursor for `start`, `now`, a cursor, a time, or the id of the last event to skip."""
        if target in ("now", feed.START):
            return self.resolve_cursor(target, Filter())
        if normalize_timestamp(target):
            newest = self.history.cursor
            events = (await self.history.read_range(Filter(), target, None, 1)).events
            if not events:
                return newest
            if cursor := await self.history.find_cursor(events[0].id):
                return Cursor(cursor.boot, cursor.position - 1)
        elif cursor := await self.history.find_cursor(target):
            return cursor
        raise ValueError(
            f"`to` must be `start`, `now`, a time, a cursor or the id of a stored event, got {target!r:.60}"
        )

    async def delete_consumer(self, name: str) -> None:
        """Delete the cursor and the state of `name`."""
        async with self.get_lock(name):
            if name in self.open_consumers:
                raise ConsumerConflictError(f"consumer {name} is open: stop the app that uses it first")
            # A stored row may be unreadable, and is then not in `records`.
            if not await self.store.read("SELECT 1 FROM consumers WHERE name = ?", name):
                self._get_record(name)
            await self.store.write(
                build_statement("DELETE FROM consumers WHERE name = ?", name),
                build_statement("DELETE FROM consumer_state WHERE consumer = ?", name),
            )
            self.records.pop(name, None)
