"""`Consumer`: iterates over stored events, and commits its cursor, state and publishes in one transaction.

It commits only between two events: when the loop requests the next one, or when the block exits normally. So
the committed state is always the result of exactly the events before the committed cursor.
"""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from math import inf
from typing import Self

import trio

from feedmesh.actors import feed
from feedmesh.actors.consumers.registry import (
    ConsumerConflictError,
    ConsumerRegistry,
    OpenConsumer,
    check_consumer_name,
)
from feedmesh.actors.consumers.state import (
    PAGE_ROWS,
    SELECT_STATE_PAGE,
    EncodedState,
    State,
    build_state_update,
    decode_state,
    split_into_steps,
)
from feedmesh.actors.events import lineage
from feedmesh.actors.events.bus import MAX_PENDING, MAX_PENDING_DATA_BYTES, OUTBOX_HIGH_WATER_MARK, BusFull
from feedmesh.actors.events.data import EventData
from feedmesh.actors.events.data_size import estimate_data_bytes
from feedmesh.actors.events.envelope import Draft, Envelope, validate_kind
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.gaps import GAP_KIND, GAP_TYPE, UPSTREAM, Gap
from feedmesh.actors.events.timestamps import format_timestamp
from feedmesh.actors.feed import Cursor, GapReason
from feedmesh.actors.store.retry import retry_on_store_error
from feedmesh.actors.store.rows import UnreadableRowError
from feedmesh.transport.concurrency import LoopIterator

# A consumer that has more events to handle commits after this long. A crash repeats at most this much work, plus
# one event's.
COMMIT_INTERVAL_S = 0.05
# It also commits when its publishes have this much `data`, which leaves most of the limit for the next event.
_COMMIT_DATA_BYTES = 4 * 1024 * 1024
# A cursor that has only passed events that do not match is committed this late, to save disk flushes.
IDLE_COMMIT_INTERVAL_S = 1


class Consumer:
    """An async context manager and an async iterator of `Envelope` and `Gap`, for one task."""

    def __init__(self, registry: ConsumerRegistry, name: str, event_filter: Filter, cursor: str) -> None:
        check_consumer_name(name)
        registry.check_history_enabled()
        self.name = name
        self.state: State = {}
        self._registry = registry
        self._filter = event_filter
        self._registration = OpenConsumer(self._request_commit)
        self._is_used = False
        self._is_open = False
        self._is_busy = False  # a task is blocked in `__anext__`
        self._is_interrupted = False  # `state` may reflect part of an event, so it must not be committed
        self._committed_state: EncodedState = {}
        self._drafts: list[Draft] = []
        self._draft_data_bytes = 0
        self._has_changes = False  # other than to the cursor
        self._commit_deadline = inf
        self._wait_scope = trio.CancelScope()
        self._current_event: Envelope | None = None
        self._seek_cursor(registry.resolve_cursor(cursor, event_filter))

    def _seek_cursor(self, cursor: Cursor) -> None:
        self._reader = self._registry.history.open_reader(self._filter, cursor)
        self._queue = deque[tuple[Envelope, str, int]]()  # each with the boot and position of its cursor
        self._boot, self._position = cursor.boot, cursor.position  # the cursor before the first of them

    async def __aenter__(self) -> Self:
        if self._is_used or self.name in self._registry.open_consumers:
            raise ConsumerConflictError(
                f"consumer {self.name} is already open, or this object was used before"
            )
        self._is_used = self._is_open = True
        self._registry.open_consumers[self.name] = self._registration
        try:
            if not await self._load_stored():
                await self._commit_batch()  # So that a restart does not move the start of a new consumer.
        except BaseException:
            self._close()
            raise
        self._has_changes = True  # The caller may initialize `state` before the loop.
        return self

    async def _load_stored(self) -> bool:
        """Load the committed cursor and state. Return `False` for a new consumer."""
        registry, name = self._registry, self.name
        async with registry.get_lock(name):
            encoded_state = await self._read_state()
            record = registry.records.get(name)
        if record and record.type == "remote":  # Any caller with `read` may have set its cursor.
            registry.runtime.log(f"the app's consumer {name} replaces a remote consumer of that name")
            return False
        if record is None and not encoded_state:
            return False
        if record is None or (cursor := feed.parse_cursor(record.cursor)) is None:
            raise UnreadableRowError(
                f"the stored cursor of consumer {name} is unreadable: delete the consumer"
            )
        self.state, self._committed_state = {}, encoded_state
        for index, rows in enumerate(split_into_steps(encoded_state.items())):
            if index:
                await trio.lowlevel.checkpoint()
            self.state |= decode_state(rows)
        self._seek_cursor(cursor)
        return True

    async def _read_state(self) -> EncodedState:
        encoded_state: EncodedState = {}
        last_rowid = 0
        while True:
            rows = await self._retry(
                partial(self._registry.store.read, SELECT_STATE_PAGE, self.name, last_rowid, PAGE_ROWS)
            )
            encoded_state.update((key, value) for key, value, _ in rows)
            if len(rows) < PAGE_ROWS:
                return encoded_state
            last_rowid = rows[-1][2]

    async def __aexit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        try:
            if exception_type is None and not self._is_interrupted:
                await self._commit_batch()
        finally:
            self._close()

    def _close(self) -> None:
        self._is_open = False
        self._request_commit()
        del self._registry.open_consumers[self.name]

    def _check_open(self) -> None:
        if self._registry.is_stopped:
            raise trio.ClosedResourceError("this node has stopped")
        if not self._is_open:
            raise trio.ClosedResourceError("use a consumer inside `async with node.open_consumer(...)`")
        if self._is_interrupted:
            raise trio.BrokenResourceError(
                f"consumer {self.name} was cancelled while it handled an event: open it again to repeat the batch"
            )

    def publish(
        self,
        kind: str,
        type: str,  # noqa: A002 (matches the envelope's field name)
        summary: str,
        *,
        agent_id: str | None = None,
        ref: str | None = None,
        root_id: str | None = None,
        parent_id: str | None = None,
        data: EventData | None = None,
    ) -> None:
        """Publish an event with the next commit. By default, its parent is the event that is being handled."""
        self._check_open()
        validate_kind(kind)
        if root_id is None and lineage.current.get():
            root_id, inherited_parent_id = lineage.resolve_lineage(self._registry.runtime.new_id)
            parent_id = parent_id or inherited_parent_id
        elif root_id is None and (event := self._current_event) and _is_published(event):
            root_id, parent_id = event.root_id, parent_id or event.id
        draft = Draft(kind, type, summary, agent_id, ref, root_id, parent_id, data)
        data_bytes = self._draft_data_bytes + (estimate_data_bytes(draft.data) if draft.data else 0)
        if len(self._drafts) >= MAX_PENDING or data_bytes > MAX_PENDING_DATA_BYTES:
            raise BusFull(
                f"one commit of a consumer can publish {MAX_PENDING:,} events, "
                f"with {MAX_PENDING_DATA_BYTES >> 20} MiB of `data`"
            )
        self._drafts.append(draft)
        self._draft_data_bytes, self._has_changes = data_bytes, True
        if self._is_busy or len(self._drafts) >= OUTBOX_HIGH_WATER_MARK or data_bytes >= _COMMIT_DATA_BYTES:
            self._request_commit()

    def __aiter__(self) -> AsyncIterator[Envelope]:
        return LoopIterator(self.__anext__, self._discard_batch)

    def _discard_batch(self, _: Envelope) -> None:
        self._is_interrupted = True
        self._request_commit()  # so that the next `__anext__` reaches `_check_open`

    async def __anext__(self) -> Envelope:
        """Return the next event or `Gap`. The previous one now counts as handled."""
        if self._is_busy:
            raise trio.BusyResourceError(f"another task is already iterating over consumer {self.name}")
        if not self._queue or trio.current_time() >= self._commit_deadline:
            self._is_busy, self._current_event = True, None
            try:
                await self._fill_queue()
            finally:
                self._is_busy = False
        event, self._boot, self._position = self._queue.popleft()
        self._current_event, self._has_changes = event, True
        return event

    def _schedule_commit(self, delay_s: float) -> None:
        self._commit_deadline = min(self._commit_deadline, trio.current_time() + delay_s)

    def _request_commit(self) -> None:
        self._commit_deadline = -inf
        self._wait_scope.cancel()

    async def _fill_queue(self) -> None:
        """Commit whenever that is due, and return once an event is queued. Cancellation loses nothing."""
        while True:
            self._check_open()
            is_idle = not self._queue and self._reader.is_at_end
            if trio.current_time() >= self._commit_deadline or (is_idle and self._has_changes):
                await self._commit_batch()
            elif self._queue:
                self._schedule_commit(COMMIT_INTERVAL_S)
                return
            elif is_idle:
                self._wait_scope = trio.CancelScope(deadline=self._commit_deadline)
                with self._wait_scope:
                    await self._reader.wait_for_events()
            else:
                await self._read_page()

    async def _read_page(self) -> None:
        self._boot, self._position = self._reader.cursor.boot, self._reader.cursor.position
        page = await self._retry(self._reader.read_page)
        self._queue += [(self._build_gap(reason), it.boot, it.position) for reason, it in page.gaps]
        events, boot = self._reader.upstream_gaps.convert_events(page.batch.envelopes), page.cursor.boot
        self._queue += zip(events, [boot] * len(events), page.batch.positions, strict=True)
        if not self._queue:
            self._schedule_commit(IDLE_COMMIT_INTERVAL_S)

    def _build_gap(self, reason: GapReason) -> Gap:
        runtime, node = self._registry.runtime, self._reader.upstream_gaps.node
        gap_id, at = runtime.new_id(), format_timestamp(runtime.get_time_ms())
        summary = f"consumer {self.name} may have missed events ({reason.value})"
        return Gap(gap_id, gap_id, node, GAP_KIND, GAP_TYPE, at, summary, reason=reason.value)

    async def _commit_batch(self) -> None:
        await self._retry(self._try_commit)

    async def _try_commit(self) -> None:
        registry = self._registry
        async with registry.get_lock(self.name):
            if rewound_cursor := self._registration.rewound_cursor:
                self._registration.rewound_cursor = None
                self._seek_cursor(rewound_cursor)
            cursor = Cursor(self._boot, self._position) if self._queue else self._reader.cursor
            drafts, record = self._drafts.copy(), registry.records.get(self.name)
            statements, encoded_state = await build_state_update(self.name, self.state, self._committed_state)
            if (
                statements
                or drafts
                or not record
                or (record.type, record.cursor) != ("embedded", str(cursor))
            ):
                with lineage.use_lineage(None):
                    await registry.commit_cursor(self.name, "embedded", cursor, statements, drafts)
            self._committed_state = encoded_state
            del self._drafts[: len(drafts)]
            if not self._drafts:  # Another task may have published meanwhile.
                self._draft_data_bytes, self._has_changes, self._commit_deadline = 0, False, inf

    async def _retry[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        """Repeat `operation` while the store fails, until the consumer or the node is closed."""

        def start_attempt() -> Awaitable[T]:
            self._check_open()
            return operation()

        return await retry_on_store_error(start_attempt, f"consumer {self.name}", self._registry.runtime.log)


def _is_published(event: Envelope) -> bool:
    """Return `False` for a `Gap` that the consumer has created, whose id is in no history."""
    return not isinstance(event, Gap) or event.reason == UPSTREAM
