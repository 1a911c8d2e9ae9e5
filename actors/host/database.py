"""The database on disk: one writer process and a pool of reader processes.

They are processes, not threads, because sqlite3 releases and reacquires the GIL for every row. In a thread
that competes with a busy event loop, that limits reads and writes to tens of rows a second.
"""

import os
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import trio

from feedmesh.actors.host.data_directory import open_private_file, translate_os_errors, try_lock
from feedmesh.actors.host.database_process import DatabaseProcess, PickledValue, ProcessExitedError
from feedmesh.actors.host.sqlite import FILE_REPLACED_MESSAGE
from feedmesh.actors.runtime import CommitTimeoutError, Row, SqlValue, StoreError, Transaction
from feedmesh.actors.store.store import MAX_SLOW_READS, STORE_RETRY_INTERVAL_S

DATABASE_FILE = "feedmesh.db"
WRITER_LOCK_FILE = "writer.lock"

# More than `MAX_SLOW_READS`, so that slow queries never block fast ones. Readers are started on demand.
MAX_READERS = MAX_SLOW_READS + 2
# A result is copied several times between the two processes, so larger ones are read one at a time.
_SMALL_RESULT_BYTES = 2 * 1024 * 1024
# How long to wait for the writer of a killed node, which exits once its current commit is finished.
_WRITER_LOCK_TIMEOUT_S = 30
# How long the writer gets to checkpoint its write-ahead log. Killing it sooner loses no data: the next start
# recovers the log.
_CLOSE_TIMEOUT_S = 0.5
# A process that takes longer for one commit or query is killed. The largest checkpoint fits at 5 MB/s.
REQUEST_TIMEOUT_S = 30
# A request is resent if its process dies. The limit stops a request that itself kills each process.
_MAX_ATTEMPTS = 3
# Pickling this many rows holds the event loop for about 5 ms.
_ROWS_PER_CHECKPOINT = 20_000

_READ_TIMEOUT_MESSAGE = f"a database reader did not finish a query within {REQUEST_TIMEOUT_S} s"


class FileDatabase:
    """A `Database` that sends migrations and commits to the writer process, and queries to the readers.

    A process that hangs is killed, and one that has died is replaced by the next request that needs it.
    """

    def __init__(self, path: Path, inode: int, writer: DatabaseProcess, log: Callable[[str], None]) -> None:
        self._path = path
        self._inode = inode
        self._writer = writer
        self._log = log
        self._read_limiter = trio.CapacityLimiter(MAX_READERS)
        self._large_read_lock = trio.StrictFIFOLock()
        self._idle_readers: list[DatabaseProcess] = []
        self._hung_readers: list[DatabaseProcess] = []  # killed after a timeout, and perhaps not yet exited

    async def migrate(self, migrations: Sequence[str]) -> int:
        while True:
            try:
                return int(await self._send_to_writer("migrate", migrations))
            except StoreError as error:
                message = f"cannot use {self._path}: {error}"
                if not isinstance(error, ProcessExitedError) and not message.endswith(("full", "locked")):
                    raise StoreError(message) from None
            self._log(f"{message}; retrying in {STORE_RETRY_INTERVAL_S} s")
            await trio.sleep(STORE_RETRY_INTERVAL_S)

    async def commit(self, transactions: Sequence[Transaction]) -> Sequence[str | None]:
        commit_id = secrets.token_hex(8)
        with trio.move_on_after(REQUEST_TIMEOUT_S):
            return await self._commit_with_retries(transactions, commit_id)
        message = f"the database's writer did not finish a commit within {REQUEST_TIMEOUT_S} s"
        raise CommitTimeoutError(message, partial(self._abort_commit, commit_id, len(transactions), message))

    async def _abort_commit(self, commit_id: str, transaction_count: int, message: str) -> list[str | None]:
        """Kill the writer. Return the commit's result, which is `message` if it was not applied."""
        await self._writer.close()
        with suppress(StoreError):
            if (errors := await self._find_commit(commit_id)) is not None:
                return list(errors)
        return [message] * transaction_count

    async def _commit_with_retries(
        self, transactions: Sequence[Transaction], commit_id: str
    ) -> Sequence[str | None]:
        builtin_transactions = [await _prepare_transaction(transaction) for transaction in transactions]
        try:
            for _ in range(_MAX_ATTEMPTS):
                try:
                    return list(await self._send_to_writer("commit", builtin_transactions, commit_id))
                except ProcessExitedError:
                    if (errors := await self._find_commit(commit_id)) is not None:
                        return list(errors)
            message = f"the database's writer process died {_MAX_ATTEMPTS} times during one commit"
        except StoreError as error:
            message = str(error)
        return [message] * len(transactions)

    async def query(self, sql: str, parameters: Sequence[SqlValue]) -> list[Row]:
        rows: list[Row] | None = await self._read("query_within_limit", sql, parameters, _SMALL_RESULT_BYTES)
        if rows is None:
            async with self._large_read_lock:
                return list(await self._read("query", sql, parameters))
        return rows

    async def _read(self, operation: str, *arguments: object) -> Any:
        async with self._read_limiter:
            for _ in range(_MAX_ATTEMPTS - 1):
                with suppress(ProcessExitedError):
                    return await self._send_to_reader(operation, *arguments)
            return await self._send_to_reader(operation, *arguments)

    async def close(self) -> None:
        while self._idle_readers:
            await self._idle_readers.pop().close()
        await self._writer.close(_CLOSE_TIMEOUT_S)

    async def _find_commit(self, commit_id: str) -> Any:
        """Return the result of a commit whose writer died, or `None` if it was not applied.

        Retries until it is known: reporting a durable commit as failed would make its callers repeat it.
        """
        while True:
            try:
                return await self._send_to_writer("find_commit", commit_id)
            except StoreError as error:
                if str(error).endswith(FILE_REPLACED_MESSAGE) or not self._path.exists():
                    raise
                self._log(
                    f"cannot restart the database's writer, retrying in {STORE_RETRY_INTERVAL_S} s: {error}"
                )
            await trio.sleep(STORE_RETRY_INTERVAL_S)

    async def _send_to_writer(self, operation: str, *arguments: object) -> Any:
        if (status := self._writer.process.poll()) is not None:
            await self._writer.close()
            with translate_os_errors(self._path.parent):
                self._writer = await _start_writer(self._path, self._inode)
            self._log(f"restarted the database's writer process, which exited with status {status}")
        try:
            return await self._writer.send_request(operation, *arguments)
        except ProcessExitedError:
            await self._writer.close()
            raise

    async def _send_to_reader(self, operation: str, *arguments: object) -> Any:
        reader = await self._acquire_reader()
        try:
            with trio.move_on_after(REQUEST_TIMEOUT_S):
                result = await reader.send_request(operation, *arguments)
                self._idle_readers.append(reader)
                return result
            self._hung_readers.append(reader)
            self._log(_READ_TIMEOUT_MESSAGE)
            raise ProcessExitedError(_READ_TIMEOUT_MESSAGE)
        except BaseException:
            await reader.close()  # also stops the query if the caller was cancelled
            raise

    async def _acquire_reader(self) -> DatabaseProcess:
        while self._idle_readers:
            reader = self._idle_readers.pop()
            if reader.process.poll() is None:
                return reader
            await reader.close()
        # On a hung disk a killed process does not exit, so each replacement would only take more memory.
        self._hung_readers = [reader for reader in self._hung_readers if reader.process.poll() is None]
        if len(self._hung_readers) >= MAX_READERS:
            raise StoreError(_READ_TIMEOUT_MESSAGE)
        with translate_os_errors(self._path.parent):
            return DatabaseProcess.start(self._path, self._inode, "reader")


async def _prepare_transaction(transaction: Transaction) -> list[tuple[str, object]]:
    """Return built-in tuples, which pickle faster. A statement with many rows is split, and pickled in steps."""
    statements: list[tuple[str, object]] = []
    for sql, rows in transaction:
        if len(rows) <= _ROWS_PER_CHECKPOINT:
            statements.append((sql, rows))
            continue
        for step_rows in batched(rows, _ROWS_PER_CHECKPOINT, strict=False):
            statements.append((sql, PickledValue(step_rows)))
            await trio.lowlevel.checkpoint()
    return statements


@asynccontextmanager
async def open_database(
    data_directory: Path, log: Callable[[str], None] = lambda line: None
) -> AsyncIterator[FileDatabase]:
    """Open the database in `data_directory`, creating it if necessary."""
    path = data_directory / DATABASE_FILE
    with translate_os_errors(data_directory):
        file = open_private_file(path)  # SQLite gives its other files the same mode
    with file:  # While it is open, no other file can get its inode number.
        inode = os.fstat(file.fileno()).st_ino
        with translate_os_errors(data_directory):
            database = FileDatabase(path, inode, await _start_writer(path, inode), log)
        try:
            yield database
        finally:
            await database.close()


async def _start_writer(path: Path, inode: int) -> DatabaseProcess:
    # The writer inherits this lock. After a `kill -9` of the node, the lock prevents the next node from
    # reading the database while the old writer's last commit is still in progress.
    lock_path = path.with_name(WRITER_LOCK_FILE)
    with open_private_file(lock_path) as lock:
        with trio.move_on_after(_WRITER_LOCK_TIMEOUT_S) as timeout_scope:
            while not try_lock(lock):  # noqa: ASYNC110 (a lock on a file has no event)
                await trio.sleep(0.01)
        if timeout_scope.cancelled_caught:
            raise StoreError(
                f"timed out after {_WRITER_LOCK_TIMEOUT_S} s waiting for the lock {lock_path}:"
                " a previous writer process is still running"
            )
        return DatabaseProcess.start(path, inode, "writer", inherited_fds=[lock.fileno()])
