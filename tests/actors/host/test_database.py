"""Contract tests for the on-disk and in-memory databases, then tests specific to the on-disk one."""

import os
import resource
import signal
import sqlite3
import stat
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from feedmesh.actors.host import sqlite
from feedmesh.actors.host.data_directory import lock_data_directory, open_private_file, try_lock
from feedmesh.actors.host.database import MAX_READERS, REQUEST_TIMEOUT_S, _prepare_transaction, open_database
from feedmesh.actors.host.database_process import DatabaseProcess
from feedmesh.actors.host.memory_database import MemoryDatabase
from feedmesh.actors.runtime import CommitTimeoutError, Statement, StoreError
from feedmesh.actors.settings import Seconds
from tests.processes.harness import get_child_process, has_exited, wait_until

SCHEMA = ["CREATE TABLE notes (id INTEGER PRIMARY KEY, body) -- no semicolon"]
INFINITE_QUERY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"


def make_insert(*rows):
    return Statement("INSERT INTO notes VALUES (?, ?)", rows)


async def query_ids(database):
    return [row[0] for row in await database.query("SELECT id FROM notes ORDER BY id", ())]


@pytest.fixture(params=["disk", "memory"])
def open_test_database(request, tmp_path):
    memory = MemoryDatabase()

    @asynccontextmanager
    async def open_memory_database():
        yield memory

    return open_memory_database if request.param == "memory" else lambda: open_database(tmp_path)


@pytest.mark.parametrize(("row_count", "row_bytes"), [(1, 3_000_000), (30, 100_000)])
async def test_large_result_is_complete(tmp_path, row_count, row_bytes):
    rows = [(number, "x" * row_bytes) for number in range(row_count)]
    async with open_database(tmp_path) as database:
        await database.migrate(SCHEMA)
        await database.commit([[make_insert(*rows)]])
        assert await database.query("SELECT * FROM notes", ()) == rows


async def test_failed_transaction_rolls_back_without_affecting_others(open_test_database):
    async with open_test_database() as database:
        await database.migrate(SCHEMA)
        errors = await database.commit(
            [
                [make_insert((1, Seconds(1.5)))],
                [make_insert((2, "")), make_insert((1, "again"))],
                [make_insert((3, "\ud83d"))],
                [make_insert((4, 2**70))],
                [make_insert((5, b"\0"), (6, None))],
            ]
        )
        assert [error is None for error in errors] == [True, False, False, False, True]
        assert "UNIQUE" in errors[1]
        assert await database.query("SELECT * FROM notes", ()) == [(1, 1.5), (5, b"\0"), (6, None)]
        with pytest.raises(StoreError, match="no such table"):
            await database.query("SELECT * FROM absent", ())


async def test_data_persists_across_reopen_and_downgrade_is_rejected(open_test_database):
    async with open_test_database() as database:
        assert await database.migrate(SCHEMA) == 0
        await database.commit([[make_insert((1, "kept"))]])
    async with open_test_database() as database:
        with pytest.raises(StoreError, match="syntax error"):
            await database.migrate([*SCHEMA, "DELETE FROM notes; nonsense"])
        assert await database.migrate([*SCHEMA, "ALTER TABLE notes ADD more;"]) == 1
        assert await database.query("SELECT * FROM notes", ()) == [(1, "kept", None)]
        with pytest.raises(StoreError, match="newer feedmesh"):
            await database.migrate(SCHEMA)


async def test_sqlite_without_json_functions_is_rejected_before_any_write():
    database = MemoryDatabase()
    database.connection.create_function("json", 1, None)
    with pytest.raises(StoreError, match=r"needs SQLite 3\.35 or later with its JSON functions"):
        await database.migrate(SCHEMA)
    assert await database.query("SELECT * FROM sqlite_schema", ()) == []


async def test_commit_after_cancelled_commit_gets_its_own_response(tmp_path):
    async with open_database(tmp_path) as database:
        await database.migrate(SCHEMA)
        get_child_process(os.getpid(), "writer").suspend()
        with trio.move_on_after(0.02):  # exceeds the socket buffer, so it is cancelled partly sent
            await database.commit([[make_insert((1, "x" * 10_000_000))]])
        get_child_process(os.getpid(), "writer").resume()
        errors = await database.commit([[make_insert((2, ""))], [make_insert((2, ""))]])
        assert [error is None for error in errors] == [True, False]


async def test_slow_query_blocks_no_other_request_and_can_be_cancelled(tmp_path):
    async with open_database(tmp_path) as database, trio.open_nursery() as nursery:
        await database.migrate(SCHEMA)
        nursery.start_soon(database.query, INFINITE_QUERY, ())
        await trio.sleep(0.02)
        assert await database.commit([[make_insert((1, ""))]]) == [None]
        assert await query_ids(database) == [1]
        nursery.cancel_scope.cancel()


async def test_killed_reader_process_is_replaced(tmp_path):
    async with open_database(tmp_path) as database:
        await database.migrate(SCHEMA)
        assert await query_ids(database) == []
        reader = get_child_process(os.getpid(), "reader")
        reader.kill()
        wait_until(lambda: has_exited(reader))
        assert await query_ids(database) == []


async def test_writer_ignores_termination_signals_and_exits_on_close(tmp_path):
    async with open_database(tmp_path) as database:
        await database.migrate(SCHEMA)
        writer = get_child_process(os.getpid(), "writer")
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            writer.send_signal(signal_number)
        assert await database.commit([[make_insert((1, ""))]]) == [None]
        assert await query_ids(database) == [1]
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    assert not writer.is_running()


async def test_open_database_waits_for_previous_writer_lock(tmp_path):
    opened = trio.Event()

    async def open_and_signal():
        async with open_database(tmp_path):
            opened.set()

    async with trio.open_nursery() as nursery:
        with open_private_file(tmp_path / "writer.lock") as old_writer:
            assert try_lock(old_writer)
            nursery.start_soon(open_and_signal)
            await trio.sleep(0.1)
            assert not opened.is_set()
    assert opened.is_set()


def test_data_directory_lock_is_exclusive(tmp_path):
    with lock_data_directory(tmp_path / "new"), pytest.raises(StoreError, match="in use by another node"):
        lock_data_directory(tmp_path / "new")
    lock_data_directory(tmp_path / "new").close()
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o700
    assert (tmp_path / "new/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize("is_durable", [False, True])
async def test_commit_is_applied_once_if_writer_dies_before_responding(tmp_path, monkeypatch, is_durable):
    receive_response = DatabaseProcess._receive_response

    async def kill_writer(writer):
        monkeypatch.undo()
        if is_durable:
            await receive_response(writer)
        writer.process.kill()
        raise EOFError

    async with open_database(tmp_path) as database:
        await database.migrate(SCHEMA)
        if not is_durable:
            get_child_process(os.getpid(), "writer").suspend()
        monkeypatch.setattr(DatabaseProcess, "_receive_response", kill_writer)
        errors = await database.commit([[make_insert((None, ""))], [make_insert((1, ""))]])
        assert [error is None for error in errors] == [True, False]
        assert await query_ids(database) == [1]


@pytest.mark.parametrize("is_durable", [False, True])
async def test_hung_writer_is_replaced_and_its_commit_has_the_true_result(tmp_path, monkeypatch, is_durable):
    receive_response = DatabaseProcess._receive_response

    async def hang(writer):
        if is_durable:
            await receive_response(writer)
        monkeypatch.undo()
        timeout_scope.cancel()
        await trio.sleep_forever()

    async with open_database(tmp_path) as database:
        await database.migrate(SCHEMA)
        if not is_durable:
            get_child_process(os.getpid(), "writer").suspend()
        timeout_scope = trio.CancelScope()
        monkeypatch.setattr(trio, "move_on_after", lambda _: timeout_scope)
        monkeypatch.setattr(DatabaseProcess, "_receive_response", hang)
        with pytest.raises(CommitTimeoutError) as raised:
            await database.commit([[make_insert((1, ""))]])
        assert await raised.value.wait_for_result() == [None if is_durable else str(raised.value)]
        assert await database.commit([[make_insert((2, ""))]]) == [None]
        assert await query_ids(database) == ([1, 2] if is_durable else [2])


async def test_statement_that_is_pickled_in_steps_is_still_atomic(tmp_path, monkeypatch):
    monkeypatch.setattr("feedmesh.actors.host.database._ROWS_PER_CHECKPOINT", 2)
    rows = [(number, Seconds(number)) for number in range(5)]
    async with open_database(tmp_path) as database:
        await database.migrate(SCHEMA)
        with trio.testing.assert_checkpoints():
            assert len(await _prepare_transaction([make_insert(*rows)])) == 3
        errors = await database.commit([[make_insert((7, ""), (8, ""), (7, ""))], [make_insert(*rows)]])
        assert [error is None for error in errors] == [False, True]
        assert await database.query("SELECT * FROM notes", ()) == rows


@pytest.mark.parametrize("hung_count", [2, 3])
async def test_hung_reader_is_replaced_until_the_attempts_run_out(tmp_path, monkeypatch, hung_count):
    send_request, move_on_after = DatabaseProcess.send_request, trio.move_on_after
    hung_readers, scopes, log = [], [], []

    def record_scope(*arguments, **options):
        scopes.append(move_on_after(*arguments, **options))
        return scopes[-1]

    async def hang(reader, *request):
        if len(hung_readers) < hung_count:
            hung_readers.append(reader)
            scopes[-1].deadline -= REQUEST_TIMEOUT_S
            await trio.sleep_forever()
        return await send_request(reader, *request)

    async with open_database(tmp_path, log.append) as database:
        await database.migrate(SCHEMA)
        monkeypatch.setattr(trio, "move_on_after", record_scope)
        monkeypatch.setattr(DatabaseProcess, "send_request", hang)
        if hung_count == 3:
            with pytest.raises(StoreError, match="did not finish a query within 30 s"):
                await query_ids(database)
        assert await query_ids(database) == []
        assert [reader.process.poll() for reader in hung_readers] == [-signal.SIGKILL] * hung_count
        assert len(log) == hung_count


async def test_readers_that_do_not_exit_when_killed_are_not_replaced_without_limit(tmp_path, monkeypatch):
    readers = []

    async def hang(*_):
        await trio.sleep_forever()

    def start_hung_reader(*_):
        process = SimpleNamespace(poll=lambda: None)
        readers.append(SimpleNamespace(process=process, send_request=hang, close=trio.lowlevel.checkpoint))
        return readers[-1]

    async with open_database(tmp_path) as database:
        await database.migrate(SCHEMA)
        with monkeypatch.context() as patch:
            patch.setattr("feedmesh.actors.host.database.REQUEST_TIMEOUT_S", 0)
            patch.setattr(DatabaseProcess, "start", start_hung_reader)
            for _ in range(MAX_READERS):
                with pytest.raises(StoreError, match="did not finish a query"):
                    await query_ids(database)
        assert len(readers) == MAX_READERS
        readers[0].process.poll = lambda: -signal.SIGKILL
        assert await query_ids(database) == []


async def test_log_that_cannot_grow_is_checkpointed_instead_of_failing_commits(tmp_path):
    async with open_database(tmp_path) as database:
        await database.migrate(SCHEMA)
        get_child_process(os.getpid(), "writer").rlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        for number in range(30):
            replace_row = Statement("REPLACE INTO notes VALUES (1, ?)", [(bytes([number]) * 100_000,)])
            assert await database.commit([[replace_row]]) == [None]


@pytest.mark.parametrize("name", ["feedmesh.db", "feedmesh.db-wal"])
async def test_commit_fails_after_database_file_is_deleted_or_replaced(tmp_path, name):
    async with open_database(tmp_path) as database:
        await database.migrate(SCHEMA)
        for change_file in ((tmp_path / name).unlink, (tmp_path / name).touch):
            change_file()
            [error] = await database.commit([[make_insert((1, ""))]])
            assert error.startswith(f"{name} was deleted or replaced")


def test_group_commit_waits_for_locked_database_once(tmp_path):
    path, statements = tmp_path / "locked.db", []
    with closing(sqlite.connect(path)) as holder, closing(sqlite3.connect(path, timeout=0)) as connection:
        holder.execute("BEGIN IMMEDIATE")
        connection.set_trace_callback(statements.append)
        assert sqlite.commit(connection, [[make_insert((1, ""))]] * 8) == ["database is locked"] * 8
    assert statements == ["BEGIN IMMEDIATE"]


async def test_invalid_utf8_in_one_row_does_not_fail_the_query():
    assert await MemoryDatabase().query("VALUES ('a'), (CAST(x'ff' AS TEXT))", ()) == [("a",), ("\ufffd",)]


async def test_commit_fails_after_database_is_overwritten_but_not_after_external_checkpoint(tmp_path):
    path, backup_path = tmp_path / "feedmesh.db", tmp_path / "backup.db"
    async with open_database(tmp_path) as database:
        await database.migrate(SCHEMA)
        for mode in ("PASSIVE", "TRUNCATE"):
            assert await database.commit([[make_insert((None, "x" * 100_000))]]) == [None]
            with closing(sqlite3.connect(path)) as connection:
                connection.execute(f"PRAGMA wal_checkpoint({mode})")
        assert await database.commit([[make_insert((None, ""))]]) == [None]
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM INTO ?", [str(backup_path)])
        path.write_bytes(backup_path.read_bytes())
        [error] = await database.commit([[make_insert((None, ""))]])
        assert error.startswith("feedmesh.db was deleted or replaced")
