"""The SQLite implementation of the `Database` operations, shared by the on-disk and in-memory databases.

Run as a script, this is the child process of `database_process.py`, so it imports only the standard library.
"""

import json
import os
import pickle
import signal
import sqlite3
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

Transaction = Sequence[tuple[str, Sequence[Sequence[Any]]]]

# Besides its own errors, sqlite3 raises these for a huge integer and for a lone surrogate.
DATABASE_ERRORS = (sqlite3.Error, OverflowError, UnicodeEncodeError)

FILE_REPLACED_MESSAGE = "was deleted or replaced while the node was running: restart the node"

LENGTH_BYTES = 8  # the size of the length prefix of each pickle on the socket

# These errors concern the whole database, so every transaction of a group would repeat them.
_DATABASE_WIDE_ERRORS = ("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")

# A delete needs space in the write-ahead log before it frees any. This is enough for one step of retention.
_RESERVE_BYTES = 4 * 1024 * 1024
# A commit that frees less is not worth a checkpoint.
_MIN_RELEASED_BYTES = 64 * 1024
_FULL_MESSAGE = "database or disk is full"

WRITER_CACHE_BYTES = 32 * 1024 * 1024  # allocated on demand, for hot index pages

_WRITER_PRAGMAS = f"""
    PRAGMA page_size = 8192;               -- larger pages mean fewer writes to the write-ahead log
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;             -- an acknowledged commit survives power loss
    PRAGMA fullfsync = ON;                 -- on macOS, a plain fsync does not flush the drive's cache
    PRAGMA cache_size = -{WRITER_CACHE_BYTES // 1024};
    PRAGMA wal_autocheckpoint = 16384;     -- a page that many commits modify is checkpointed once
    PRAGMA journal_size_limit = 134217728; -- truncates a log that grew during a slow query
    PRAGMA temp_store = MEMORY;
"""
_PRAGMAS = {"writer": _WRITER_PRAGMAS, "reader": "PRAGMA query_only = ON"}


def connect(path: str) -> sqlite3.Connection:
    # A simulation's database may be garbage-collected, and so closed, in any thread.
    return sqlite3.connect(path, isolation_level=None, check_same_thread=False)


def migrate(connection: sqlite3.Connection, migrations: Sequence[str]) -> int:
    old_version = int(connection.execute("PRAGMA user_version").fetchone()[0])
    try:
        connection.execute("WITH probe AS MATERIALIZED (SELECT json('1')) SELECT * FROM probe").fetchall()
    except sqlite3.OperationalError as error:
        raise sqlite3.NotSupportedError(
            "feedmesh needs SQLite 3.35 or later with its JSON functions, and this Python has"
            f" {sqlite3.sqlite_version} ({error})"
        ) from None
    if old_version > len(migrations):
        raise sqlite3.DatabaseError(
            f"the database was written by a newer feedmesh (its schema is version {old_version}, and this"
            f" release supports {len(migrations)}): upgrade, or use another data directory"
        )
    if old_version < len(migrations):
        scripts = "\n;".join(migrations[old_version:])
        with connection:  # which rolls back on an error
            connection.executescript(f"BEGIN IMMEDIATE; {scripts}\n; PRAGMA user_version = {len(migrations)}")
    return old_version


def commit(
    connection: sqlite3.Connection, transactions: Sequence[Transaction], commit_id: str | None = None
) -> list[str | None]:
    """Apply `transactions` in one commit, and save the result under `commit_id` for `find_commit`."""
    errors: list[str | None] = [None] * len(transactions)
    # Failures are rare, so the first attempt saves the cost of a savepoint for each transaction.
    for use_savepoints in (False, True):
        try:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for index, transaction in enumerate(transactions):
                    if use_savepoints:
                        errors[index] = _execute_in_savepoint(connection, transaction)
                    else:
                        _execute_transaction(connection, transaction)
                if commit_id:
                    connection.execute("CREATE TABLE IF NOT EXISTS last_commit (id TEXT, errors TEXT)")
                    connection.execute(
                        "REPLACE INTO last_commit (rowid, id, errors) VALUES (1, ?, ?)",
                        (commit_id, json.dumps(errors)),
                    )
            return errors
        except DATABASE_ERRORS as error:
            message = describe_error(error)
            if _is_database_wide(error):
                break
    return [message] * len(transactions)


def _execute_transaction(connection: sqlite3.Connection, transaction: Transaction) -> None:
    for sql, rows in transaction:
        connection.executemany(sql, rows)


def _execute_in_savepoint(connection: sqlite3.Connection, transaction: Transaction) -> str | None:
    message = None
    connection.execute("SAVEPOINT one_transaction")
    try:
        _execute_transaction(connection, transaction)
    except DATABASE_ERRORS as error:
        if _is_database_wide(error):
            raise
        message = describe_error(error)
        connection.execute("ROLLBACK TO one_transaction")
    connection.execute("RELEASE one_transaction")
    return message


def _is_database_wide(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(_DATABASE_WIDE_ERRORS)


def find_commit(connection: sqlite3.Connection, commit_id: str) -> Any:
    """Return the result of the commit `commit_id`, or `None` if it is not the last durable commit."""
    if not query(connection, "SELECT 1 FROM sqlite_schema WHERE name = 'last_commit'", ()):
        return None
    rows = query(connection, "SELECT errors FROM last_commit WHERE id = ?", (commit_id,))
    return json.loads(rows[0][0]) if rows else None


def query(connection: sqlite3.Connection, sql: str, parameters: Sequence[Any]) -> list[Any]:
    try:
        return connection.execute(sql, parameters).fetchall()
    except sqlite3.OperationalError as error:
        if not str(error).startswith("Could not decode to UTF-8"):
            raise
    # One damaged value must not hide the other rows. This decoder is too slow to use for every query.
    connection.text_factory = lambda data: data.decode(errors="replace")
    try:
        return connection.execute(sql, parameters).fetchall()
    finally:
        connection.text_factory = str


def query_within_limit(
    connection: sqlite3.Connection, sql: str, parameters: Sequence[Any], max_bytes: int
) -> list[Any] | None:
    """Like `query`, but stop and return `None` once the result exceeds `max_bytes` or has invalid text."""
    old_limit = connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, max_bytes)
    try:
        with closing(connection.execute(sql, parameters)) as cursor:
            rows = []
            for row in cursor:
                max_bytes -= sum(map(sys.getsizeof, row))
                if max_bytes < 0:
                    return None
                rows.append(row)
            return rows
    except sqlite3.Error as error:
        if isinstance(error, sqlite3.DataError) or str(error).startswith("Could not decode to UTF-8"):
            return None
        raise
    finally:
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, old_limit)


def describe_error(error: Exception) -> str:
    # SQLite reports a full disk only if the database or its log cannot grow, and otherwise an I/O error.
    is_io_error = getattr(error, "sqlite_errorname", "").startswith("SQLITE_IOERR")
    return f"{error}; the disk may be full" if is_io_error else str(error)


class _CheckedConnection:
    """Runs operations only while the database's paths refer to the files that SQLite has open.

    SQLite itself keeps committing to a deleted file.
    """

    def __init__(self, role: str, path: str, inode: int) -> None:
        self._role = role
        self._path = path
        self._inodes = {path: inode}
        self._connection: sqlite3.Connection | None = None
        self._overwrite_detector: _OverwriteDetector | None = None
        self._space_manager: _SpaceManager | None = None

    def run_operation(self, operation: str, arguments: Sequence[Any]) -> object:
        self._check_files()
        if self._overwrite_detector and self._overwrite_detector.is_overwritten():
            self._inodes[self._path] = -1  # which fails every later check
            self._check_files()
        connection = self._connection or self._connect()
        if operation == "commit":
            self._space_manager = self._space_manager or _SpaceManager(connection, self._path)
            result: object = self._space_manager.commit(*arguments)
        else:
            if operation == "migrate":
                _enable_auto_vacuum(connection, len(arguments[0]))
            result = _OPERATIONS[operation](connection, *arguments)
        for path in (f"{self._path}-wal", f"{self._path}-shm"):  # which SQLite creates on first use
            if path not in self._inodes and (inode := _find_inode(path)):
                self._inodes[path] = inode
        self._check_files()
        if self._role == "writer" and f"{self._path}-shm" in self._inodes:
            self._overwrite_detector = self._overwrite_detector or _OverwriteDetector(self._path)
            self._overwrite_detector.record_state()
        return result

    def close(self) -> None:
        if self._connection:
            with closing(self._connection), suppress(sqlite3.Error):
                if self._role == "writer" and _find_inode(self._path) == self._inodes[self._path]:
                    self._connection.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")

    def _connect(self) -> sqlite3.Connection:
        connection = connect(self._path)
        # Keeps the `-shm` file at exit, so that the next start needs no free disk space to create it.
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
        try:
            connection.executescript(_PRAGMAS[self._role])
        except sqlite3.Error:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _check_files(self) -> None:
        for path, inode in self._inodes.items():
            if _find_inode(path) != inode:
                raise sqlite3.OperationalError(f"{os.path.basename(path)} {FILE_REPLACED_MESSAGE}")  # noqa: PTH119


def _enable_auto_vacuum(connection: sqlite3.Connection, schema_version: int) -> None:
    """Before a migration, rebuild a database that does not shrink when rows are deleted. This is atomic.

    With no space for the copy it is left as it is, and reuses the space of deleted rows instead.
    """
    [(version, auto_vacuum)] = query(connection, "SELECT * FROM pragma_user_version, pragma_auto_vacuum", ())
    if version < schema_version and not auto_vacuum:
        with suppress(sqlite3.OperationalError):
            connection.executescript("PRAGMA temp_store = FILE; PRAGMA auto_vacuum = FULL; VACUUM")
        connection.execute("PRAGMA temp_store = MEMORY")
        _truncate_log(connection)


def _truncate_log(connection: sqlite3.Connection) -> None:
    """Checkpoint the write-ahead log and empty it, unless a reader is using it."""
    [(timeout_ms,)] = query(connection, "PRAGMA busy_timeout", ())
    with suppress(sqlite3.OperationalError):
        connection.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
    connection.execute(f"PRAGMA busy_timeout = {timeout_ms}")


class _SpaceManager:
    """Commits so that deleted rows return their space to the file system, even if it is already full.

    That takes a commit and a checkpoint, which both need space. A reserve file is released for the commit, and
    the database file is extended ahead of the checkpoint.
    """

    def __init__(self, connection: sqlite3.Connection, path: str) -> None:
        self._connection = connection
        self._reserve_path = f"{path}.reserve"
        # Never closed, as in `_OverwriteDetector`.
        self._database_fd = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._create_reserve()

    def commit(self, transactions: Sequence[Transaction], commit_id: str) -> list[str | None]:
        """`commit`, but transactions that begin with `DELETE` may use the reserve."""
        size = self._read_size()
        errors = self._commit_if_extended(size, transactions, commit_id)
        if _is_disk_full(errors):
            self._release_log(size)
            errors = self._commit_if_extended(size, transactions, commit_id)
        if _is_disk_full(errors) and all(it and it[0][0].startswith("DELETE") for it in transactions):
            self._release_reserve()
            _truncate_log(self._connection)
            errors = commit(self._connection, transactions, commit_id)
        elif not self._has_shrunk(size):
            return errors
        _truncate_log(self._connection)
        self._create_reserve()
        return errors

    def _commit_if_extended(
        self, size: int, transactions: Sequence[Transaction], commit_id: str
    ) -> list[str | None]:
        if self._extend_file(size):
            return commit(self._connection, transactions, commit_id)
        return [_FULL_MESSAGE] * len(transactions)

    def _release_log(self, size: int) -> None:
        """Empty the write-ahead log, which may be what fills the disk. The database file must grow to `size`."""
        if not self._extend_file(size):
            self._release_reserve()
        _truncate_log(self._connection)
        self._create_reserve()

    def _release_reserve(self) -> None:
        with suppress(OSError):
            os.truncate(self._reserve_path, 0)

    def _has_shrunk(self, previous_size: int) -> bool:
        """Also extends the file if the database has grown. An error must not hide the result of the commit."""
        try:
            size = self._read_size()
        except sqlite3.Error:
            return False
        self._extend_file(size)
        return size < previous_size - _MIN_RELEASED_BYTES

    def _read_size(self) -> int:
        [(page_count,)] = self._connection.execute("PRAGMA page_count")
        [(page_size,)] = self._connection.execute("PRAGMA page_size")
        return int(page_count * page_size)

    def _extend_file(self, size: int) -> bool:
        return _append_zeros(self._database_fd, size)

    def _create_reserve(self) -> None:
        with suppress(OSError):
            descriptor = os.open(self._reserve_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            _append_zeros(descriptor, _RESERVE_BYTES)
            os.close(descriptor)


def _is_disk_full(errors: Sequence[str | None]) -> bool:
    return all(error and error.endswith("full") for error in errors)


def _append_zeros(descriptor: int, size: int) -> bool:
    """Extend a file to at least `size` allocated bytes. Return whether there was space."""
    try:
        while (missing_bytes := size - os.fstat(descriptor).st_size) > 0:
            os.write(descriptor, bytes(min(missing_bytes, _RESERVE_BYTES)))
    except OSError:
        return False
    return True


class _OverwriteDetector:
    """Detects a copy onto the database file, which keeps its inode.

    In WAL mode only a checkpoint changes that file, and each checkpoint is recorded in the `-shm` file.
    """

    def __init__(self, path: str) -> None:
        # Never closed, because closing any descriptor of a file releases SQLite's locks on it.
        self._database_fd = os.open(path, os.O_RDONLY)
        self._shm_fd = os.open(f"{path}-shm", os.O_RDONLY)

    def record_state(self) -> None:
        self._checkpoint_state = self._read_checkpoint_state()
        self._header = self._read_header()

    def is_overwritten(self) -> bool:
        _, copied_frame_count, attempted_frame_count = self._checkpoint_state
        return (
            copied_frame_count == attempted_frame_count  # no checkpoint was in progress
            and self._read_header() != self._header
            and self._read_checkpoint_state() == self._checkpoint_state
        )

    def _read_header(self) -> bytes:
        return os.pread(self._database_fd, 100, 0)

    def _read_checkpoint_state(self) -> tuple[bytes, bytes, bytes]:
        """Return the fields `aSalt`, `nBackfill` and `nBackfillAttempted` of SQLite's WAL-index header."""
        header = os.pread(self._shm_fd, 136, 0)
        return header[32:40], header[96:100], header[128:132]


def _find_inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116, as importing `pathlib` would slow each process's start
    except OSError:
        return None


_OPERATIONS: dict[str, Callable[..., object]] = {
    function.__name__: function for function in (migrate, find_commit, query, query_within_limit)
}


def _serve_requests(role: str, path: str, inode: str) -> None:
    """Respond to each `(operation, arguments)` with `(result, error_message)`, until the socket closes."""
    # A service manager signals every process at once, but the node still needs this one to save its cursors.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    requests = sys.stdin.buffer
    with (
        closing(_CheckedConnection(role, path, int(inode))) as connection,
        suppress(ConnectionError),
        open(1, "wb") as responses,
    ):
        while size := int.from_bytes(requests.read(LENGTH_BYTES)):
            request = requests.read(size)
            if len(request) < size:
                return
            response: tuple[object, str | None]
            try:
                response = connection.run_operation(*pickle.loads(request)), None
            except DATABASE_ERRORS as error:
                response = None, describe_error(error)
            pickled = pickle.dumps(response)
            del request, response  # an idle process retains no message
            responses.writelines((len(pickled).to_bytes(LENGTH_BYTES), pickled))
            responses.flush()
            del pickled


if __name__ == "__main__":
    _serve_requests(*sys.argv[1:])
