"""The history's files: the upgrade of a released database, the marker, and the release of disk space."""

import gzip
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import trio

import feedmesh
from feedmesh.actors.host import sqlite
from feedmesh.actors.host.history_marker import MarkerFile
from feedmesh.actors.store.migrations import MIGRATIONS

# Written by release 0.1.0: a task, a paused run, a reminder, audit events and a peer's cursor.
RELEASED_DATABASE = gzip.decompress(Path(__file__).with_name("schema-1.db.gz").read_bytes())

# Migrates as the writer process does, and kills itself before the SQL statement with the given number.
KILLED_MIGRATION = """
import itertools, os, runpy, sys
module, path, statement_number, *migrations = sys.argv[1:]
writer = runpy.run_path(module)["_CheckedConnection"]("writer", path, os.stat(path).st_ino)
numbers = itertools.count()
writer._connect().set_trace_callback(lambda _: next(numbers) == int(statement_number) and os.kill(os.getpid(), 9))
writer.run_operation("migrate", [migrations])
"""


def read_tables(path, columns_by_table=None):
    """Return the columns of each table, and the rows of `columns_by_table` or else of all tables."""
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        columns_by_table = columns_by_table or dict(
            connection.execute(
                """SELECT s.name, group_concat('"' || c.name || '"') FROM sqlite_schema s, pragma_table_info(s.name) c
                WHERE s.type = 'table' GROUP BY s.name"""
            )
        )
        return columns_by_table, {
            table: connection.execute(f"SELECT {columns} FROM {table}").fetchall()
            for table, columns in columns_by_table.items()
        }


def build_config(directory, **events):
    node = {"name": "a", "bind": "127.0.0.1:0", "dataDir": str(directory)}
    return {"node": node, "agents": {"echo": {"builtin": "echo"}}, "events": events}


def test_migration_of_released_database_survives_kills_and_keeps_every_row(tmp_path):
    path = tmp_path / "feedmesh.db"
    path.write_bytes(RELEASED_DATABASE)
    columns_by_table, rows = read_tables(path)
    assert all(rows[table] for table in ("traces", "runs", "reminders", "places"))
    kill_count = 0
    while status := subprocess.call(
        [
            sys.executable,
            "-IS",
            "-c",
            KILLED_MIGRATION,
            sqlite.__file__,
            path,
            str(kill_count * 7),
            *MIGRATIONS,
        ]
    ):
        assert status == -signal.SIGKILL
        assert read_tables(path, columns_by_table)[1] == rows
        kill_count += 1
    assert kill_count >= 3
    assert read_tables(path, columns_by_table)[1] == rows
    with closing(sqlite3.connect(path)) as connection:
        pragmas = connection.execute("SELECT * FROM pragma_user_version, pragma_auto_vacuum").fetchone()
    assert pragmas == (len(MIGRATIONS), 1)


async def test_upgraded_node_stores_events_and_retention_shrinks_its_file(tmp_path):
    path = tmp_path / "feedmesh.db"
    path.write_bytes(RELEASED_DATABASE)
    drafts = [
        {"kind": "status", "type": "status", "summary": "x", "data": {"noise": str(7 ** (number + 3000))}}
        for number in range(1500)
    ]
    async with feedmesh.open_node(build_config(tmp_path)) as node:
        await node.bus.publish_many(drafts)
    full_size = path.stat().st_size
    async with feedmesh.open_node(build_config(tmp_path, history={"maxSize": "200kB"})):
        with trio.fail_after(30):
            while path.stat().st_size > full_size / 2:  # noqa: ASYNC110
                await trio.sleep(0.05)


@pytest.mark.parametrize("is_upgrade", [False, True])
async def test_range_that_starts_before_an_upgrade_has_a_gap(tmp_path, is_upgrade):
    if is_upgrade:
        (tmp_path / "feedmesh.db").write_bytes(RELEASED_DATABASE)
    async with feedmesh.open_node(build_config(tmp_path)) as node, feedmesh.connect(node.url) as client:
        events = [event async for event in client.read_history(kind="vote", since="2020-01-01")]
    assert [type(event) for event in events] == [feedmesh.Gap] * is_upgrade


async def test_copy_of_the_marker_is_not_valid(tmp_path):
    (tmp_path / "data").mkdir()
    marker = MarkerFile(tmp_path / "data")
    await marker.write("boot.7")
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    assert (await marker.read(), await MarkerFile(tmp_path / "copy").read()) == ("boot.7", None)
    await marker.write("")
    assert (await marker.read(), marker._path.stat().st_size) == ("", 0)
    await marker.delete()
    assert await marker.read() is None
