"""Commits each batch of the bus before it is dispatched, and decides what happens when a commit fails.

The marker file states that the database has every event that was dispatched. So the writer is in one of three
states:

durable     The marker exists, and each batch is committed before it is dispatched.
in memory   A commit failed and the marker was deleted. Batches are dispatched at once, and their pages wait in
            memory for a commit that succeeds. If the node stops first, its next boot reports a gap.
blocked     A commit failed and the marker could not be deleted. Nothing is dispatched, and publishes fail.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import trio
from msgspec.structs import astuple

from feedmesh.actors.events.bus import Bus, OutboxBatch
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.timestamps import format_timestamp
from feedmesh.actors.history.catalog import BootRecord, Catalog
from feedmesh.actors.history.pages import EncodedPage, build_insert_statements, encode_pages, merge_as_lost
from feedmesh.actors.runtime import Runtime, Statement, StoreError
from feedmesh.actors.store.store import Store, build_statement

# About a million small events. Beyond it the oldest uncommitted pages are dropped, and read as a gap.
MAX_UNCOMMITTED_BYTES = 16 * 1024 * 1024
# The Python objects of a page outweigh a small page's bytes, and each page adds to the time of the commit.
MAX_UNCOMMITTED_PAGES = 4000

# A retry sends all uncommitted pages, so it is not made for every batch.
RETRY_INTERVAL_S = 1

# What a boot with no history writes over the marker. It names no boot, so the next history reports a gap.
# It is empty, because a full disk still accepts an empty file.
_UNSTORED_MARKER = ""

# Encoding this many bytes of JSON holds the event loop for a few milliseconds.
_BYTES_PER_CHECKPOINT = 1024 * 1024


class FeedPositions(Protocol):
    """The followers' positions, which are committed with the events that precede them."""

    def prepare_save(self) -> tuple[list[Statement], Callable[[], None]]:
        """Return the statements that save the current positions, and a function to call once they are durable."""


@dataclass(slots=True)
class Publication:
    """Events in the outbox that are withdrawn if their publisher gets an error."""

    envelopes: Sequence[Envelope]
    statements: Sequence[Statement] | None = None  # if set, the events are dispatched only after its commit
    error_message: str | None = "the node stopped before the write was confirmed"
    finished: trio.Event = field(default_factory=trio.Event)


class HistoryWriter:
    """The bus calls `commit_batch`. `run` makes it retry after a failure."""

    def __init__(
        self, bus: Bus, store: Store, runtime: Runtime, catalog: Catalog, positions: FeedPositions
    ) -> None:
        self.publications: list[Publication] = []  # of the events in the outbox
        self.failure: str | None = None  # why the last commit failed
        self.is_blocked = False
        self.is_stopped = False
        self.block_count = 0
        self.flush_scopes: dict[trio.CancelScope, None] = {}  # cancelled if the writer is blocked or hangs
        self.on_commit: Callable[[], None] = lambda: None
        self._bus = bus
        self._store = store
        self._runtime = runtime
        self._catalog = catalog
        self._positions = positions
        self._boot_statements: list[Statement] = []  # until they are committed
        self._has_started = False
        self._may_have_marker = True
        self._is_marker_current = False
        self._is_retry_due = True
        self._retry_waiters = trio.lowlevel.ParkingLot()
        self._taken_publications: list[Publication] = []  # of the batch that is being committed
        store.on_timeout = self._cancel_flushes

    async def start_boot(self, boot: str) -> None:
        """Record the new boot, and whether the previous one is complete. A failed commit is retried later."""
        catalog, now = self._catalog, self._get_timestamp()
        marker = await self._runtime.history_marker.read()
        marked_boot, _, marked_position = (marker or "").partition(".")
        # A marker that is ahead of the database was left in place when a backup was restored.
        is_valid = marked_boot in catalog.boot_indexes and (
            not marked_position.isdecimal() or int(marked_position) <= catalog.stored_position
        )
        lost_after = None
        # Without any boot, a marker is missing only because this is the first one.
        if catalog.boots and not (is_valid and catalog.boots[-1].node == catalog.node):
            lost_after = max(catalog.last_stored_at, catalog.boots[-1].started_at)
            self._runtime.log(
                "the history may lack the last events of the previous boot, so readers get a gap"
            )
        # An existing database with no stored boot belongs to a node that has run without a history.
        is_upgrade = not catalog.boots and self._store.initial_schema_version > 0
        follows_unstored_boot = is_upgrade or marker == _UNSTORED_MARKER
        record = BootRecord(
            boot, catalog.node, catalog.stored_position, now, lost_after, follows_unstored_boot
        )
        catalog.set_boots([*catalog.boots, record])
        self._boot_statements = [
            build_statement("INSERT INTO history_boots VALUES (NULL, ?, ?, ?, ?, ?, ?)", *astuple(record))
        ]
        self._has_started = True
        if not is_valid and marker != _UNSTORED_MARKER:
            # Otherwise a crash just after the commit would look like a second loss. Before it, this names no boot.
            with suppress(StoreError):
                await self._runtime.history_marker.write(boot)
        if not await self._try_commit([], []):
            await self._try_delete_marker()

    async def mark_boot_unstored(self) -> None:
        """Record that any stored history will lack this boot, which has `events.history` off.

        Raises `StoreError` if a marker remains, because the next history would then report no gap.
        """
        try:
            await self._runtime.history_marker.write(_UNSTORED_MARKER)
        except StoreError:
            if await self._runtime.history_marker.read():
                await self._runtime.history_marker.delete()

    async def run(self) -> None:
        try:
            while True:
                if self.failure is None and self._is_marker_current:
                    await self._retry_waiters.park()
                await self._runtime.sleep(RETRY_INTERVAL_S)
                self.request_retry()
        finally:
            self.is_stopped = True
            for publication in self._taken_publications + self.publications:
                publication.finished.set()

    def request_retry(self) -> None:
        self._is_retry_due = True
        self._bus.schedule_outbox()

    async def finish_boot(self) -> None:
        """Add the last position to the marker, so that the next boot detects an older copy of the database."""
        if self._is_marker_current:
            with suppress(StoreError):
                await self._runtime.history_marker.write(
                    f"{self._catalog.boots[-1].boot}.{self._catalog.stored_position}"
                )

    async def commit_batch(self, batch: OutboxBatch) -> None:
        """Return once `batch` may be dispatched. The events of failed publications are removed from it."""
        if not self._has_started:  # The boot failed, and the bus is only being flushed.
            return None
        # No `await` precedes these two lines, so they match the batch exactly.
        publications = self._taken_publications = self.publications
        self.publications, (saves, mark_saved) = [], self._positions.prepare_save()
        extra_statements = [statement for it in publications for statement in it.statements or ()]
        is_healthy = self.failure is None and self._is_marker_current
        if not (batch.envelopes or saves or extra_statements) and is_healthy:
            return self._finish_publications()
        pages = await self._encode_batch(batch)
        while not await self._try_commit(pages, [*saves, *extra_statements]):
            is_marker_deleted = await self._try_delete_marker()
            self._reject_publications(batch, is_blocked=not is_marker_deleted)
            pages, extra_statements = await self._encode_batch(batch), []
            if is_marker_deleted:
                self._keep_in_memory(pages)
                break
            await self._runtime.sleep(RETRY_INTERVAL_S)
            self._is_retry_due = True
        else:
            mark_saved()
        self.is_blocked = False
        return self._finish_publications()

    def _finish_publications(self) -> None:
        for publication in self._taken_publications:
            publication.error_message = None
            publication.finished.set()
        self._taken_publications = []

    def _reject_publications(self, batch: OutboxBatch, *, is_blocked: bool) -> None:
        """Fail the publications that need a commit. If `is_blocked`, fail all, including those in the outbox."""
        rejected = [it for it in self._taken_publications if is_blocked or it.statements is not None]
        self._taken_publications = [
            it for it in self._taken_publications if it.statements is None and not is_blocked
        ]
        if is_blocked:
            rejected, self.publications = rejected + self.publications, []
            if not self.is_blocked:
                self._runtime.log(
                    "the history cannot be written and its marker cannot be deleted: publishes fail"
                )
            self.is_blocked = True
            self.block_count += 1
            self._cancel_flushes()
        if event_ids := {event.id for it in rejected for event in it.envelopes}:
            self._bus.withdraw_events(event_ids, batch)
        for publication in rejected:
            publication.error_message = self.failure
            publication.finished.set()

    def _cancel_flushes(self) -> None:
        for scope in self.flush_scopes:
            scope.cancel()

    async def _encode_batch(self, batch: OutboxBatch) -> list[EncodedPage]:
        catalog = self._catalog
        uncommitted = catalog.uncommitted_pages
        position = uncommitted[-1].last_position if uncommitted else catalog.stored_position
        pages, json_bytes = [], 0
        # No page spans two parts, because readers search for the pages that end by the ring's position.
        for part in batch.split_for_dispatch():
            for page in encode_pages(part.envelopes, position, catalog.node, self._get_timestamp()):
                pages.append(page)
                position = page.last_position
                json_bytes += page.json_bytes
                if json_bytes > _BYTES_PER_CHECKPOINT:
                    json_bytes = 0
                    await trio.lowlevel.checkpoint()
        return pages

    async def _try_commit(self, new_pages: list[EncodedPage], statements: list[Statement]) -> bool:
        catalog = self._catalog
        is_retry_due, self._is_retry_due = self._is_retry_due, False
        if self.failure is not None and not is_retry_due:
            return False
        pages = catalog.uncommitted_pages + new_pages
        try:
            inserts = build_insert_statements(pages) if pages else []
            await self._store.write(*self._boot_statements, *inserts, *statements)
        except StoreError as error:
            await trio.lowlevel.checkpoint_if_cancelled()  # A shutdown is no reason to delete the marker.
            self.failure = str(error)
            self._retry_waiters.unpark_all()
            return False
        if self.failure is not None:
            self._runtime.log("the history is being stored again")
        self.failure, self._boot_statements, catalog.uncommitted_pages = None, [], []
        for page in pages:
            catalog.stored_bytes[page.is_own] += page.stored_bytes
            catalog.stored_position = page.last_position
        self.on_commit()
        if not self._is_marker_current and is_retry_due:
            await self._try_write_marker()
        return True

    async def _try_write_marker(self) -> None:
        self._may_have_marker = True
        try:
            await self._runtime.history_marker.write(self._catalog.boots[-1].boot)
            self._is_marker_current = True
        except StoreError:
            self._retry_waiters.unpark_all()

    async def _try_delete_marker(self) -> bool:
        self._is_marker_current = False
        if self._may_have_marker:
            try:
                await self._runtime.history_marker.delete()
            except StoreError:
                return False
            self._may_have_marker = False
            self._runtime.log(f"cannot store the history, so new events are only in memory: {self.failure}")
        return True

    def _keep_in_memory(self, new_pages: list[EncodedPage]) -> None:
        pages = self._catalog.uncommitted_pages
        pages += new_pages
        size = sum(page.stored_bytes for page in pages)
        if size > MAX_UNCOMMITTED_BYTES or len(pages) > MAX_UNCOMMITTED_PAGES:
            lost_count = 0
            while size > MAX_UNCOMMITTED_BYTES or len(pages) - lost_count >= MAX_UNCOMMITTED_PAGES:
                size -= pages[lost_count].stored_bytes
                lost_count += 1
            pages[:lost_count] = [merge_as_lost(pages[:lost_count])]

    def _get_timestamp(self) -> str:
        return format_timestamp(self._runtime.get_time_ms())
