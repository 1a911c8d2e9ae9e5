"""Injects disk faults into any `Database`: a simulated node's, or that of a real process."""

from collections.abc import Sequence

import trio

from feedmesh.actors.runtime import Database, HistoryMarker, Row, SqlValue, StoreError, Transaction

# SQLite's own messages.
_FULL_MESSAGE = "database or disk is full"
_IO_ERROR_MESSAGE = "disk I/O error"


class FaultyDatabase:
    """Forwards to `database`, with the faults that its attributes select.

    `commit_s` is the duration of each commit, which becomes durable halfway through. `full` fails every
    commit. `io_error` also fails every read.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self._delay_scope = trio.CancelScope()
        self.set_faults()

    def set_faults(self, commit_s: float = 0, full: bool = False, io_error: bool = False) -> None:
        """Replace the faults. Without `commit_s`, a slow commit that is in progress finishes now."""
        self.commit_s, self.full, self.io_error = commit_s, full, io_error
        if not commit_s:
            self._delay_scope.cancel()

    async def migrate(self, migrations: Sequence[str]) -> int:
        self._check_readable()
        return await self.database.migrate(migrations)

    async def commit(self, transactions: Sequence[Transaction]) -> Sequence[str | None]:
        await self._sleep_half_commit()
        if self.full or self.io_error:
            return [_IO_ERROR_MESSAGE if self.io_error else _FULL_MESSAGE] * len(transactions)
        error_messages = await self.database.commit(transactions)
        await self._sleep_half_commit()
        return error_messages

    async def query(self, sql: str, parameters: Sequence[SqlValue]) -> list[Row]:
        self._check_readable()
        return await self.database.query(sql, parameters)

    def _check_readable(self) -> None:
        if self.io_error:
            raise StoreError(_IO_ERROR_MESSAGE)

    async def _sleep_half_commit(self) -> None:
        if self.commit_s:
            with trio.CancelScope() as self._delay_scope:
                await trio.sleep(self.commit_s / 2)


class MemoryMarker:
    """A `HistoryMarker` in memory."""

    text: str | None = None

    async def read(self) -> str | None:
        return self.text

    async def write(self, text: str) -> None:
        self.text = text

    async def delete(self) -> None:
        self.text = None


class FaultyMarker:
    """Forwards to `marker`, with the faults of `database`. On a full disk it can only be deleted or emptied."""

    def __init__(self, marker: HistoryMarker, database: FaultyDatabase) -> None:
        self._marker = marker
        self._database = database

    async def read(self) -> str | None:
        return await self._marker.read()

    async def write(self, text: str) -> None:
        if (self._database.full and text) or self._database.io_error:
            raise StoreError(_IO_ERROR_MESSAGE if self._database.io_error else _FULL_MESSAGE)
        await self._marker.write(text)

    async def delete(self) -> None:
        if self._database.io_error:
            raise StoreError(_IO_ERROR_MESSAGE)
        await self._marker.delete()
