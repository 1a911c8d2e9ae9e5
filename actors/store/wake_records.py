"""Wake records (the table `wake_marks`): the roots in which each agent was woken or has participated.

`pending_wakes` has each wake whose task has not started. `wake_cursor` is the cursor of the history up to which
every wake has been stored or skipped.
"""

from collections.abc import Iterable
from typing import NamedTuple

from feedmesh.actors.feed import Cursor, parse_cursor
from feedmesh.actors.runtime import Row, Statement
from feedmesh.actors.store.rows import StoredTime, make_row_validator
from feedmesh.actors.store.store import Store, build_statement


class PendingWake(NamedTuple):
    agent_id: str
    event_id: str
    root_id: str
    message: str


def build_pending_insert(wake: PendingWake) -> Statement:
    return build_statement("INSERT OR REPLACE INTO pending_wakes VALUES (?, ?, ?, ?)", *wake)


def build_pending_delete(wake: PendingWake) -> Statement:
    sql = "DELETE FROM pending_wakes WHERE agent_id = ? AND event_id = ?"
    return build_statement(sql, wake.agent_id, wake.event_id)


async def read_pending_wakes(store: Store) -> list[PendingWake]:
    sql = "SELECT agent_id, event_id, root_id, message FROM pending_wakes ORDER BY rowid"
    rows = await store.read_items("pending_wakes", make_row_validator(str, str, str, str), sql)
    return list(map(PendingWake._make, rows))


def build_cursor_update(cursor: Cursor | None) -> Statement:
    return build_statement("INSERT OR REPLACE INTO wake_cursor VALUES (1, ?)", cursor and str(cursor))


async def read_cursor(store: Store) -> Cursor | None:
    rows = await store.read("SELECT cursor FROM wake_cursor")
    return parse_cursor(str(rows[0][0])) if rows else None


def build_participation_upsert(agents_and_roots: Iterable[tuple[str, str]], now_ms: int) -> Statement:
    return Statement(
        "INSERT INTO wake_marks VALUES (?, ?, ?, NULL) ON CONFLICT DO UPDATE SET at = max(at, excluded.at)",
        [(agent_id, root_id, now_ms) for agent_id, root_id in agents_and_roots],
    )


def build_wake_upsert(agent_id: str, root_id: str, subscription_index: int, now_ms: int) -> Statement:
    return build_statement(
        "INSERT OR REPLACE INTO wake_marks VALUES (?, ?, ?, ?)", agent_id, root_id, now_ms, subscription_index
    )


def build_delete_before(cutoff_ms: int) -> Statement:
    return build_statement("DELETE FROM wake_marks WHERE at < ?", cutoff_ms)


async def has_record(store: Store, agent_id: str, root_id: str, since_ms: int) -> bool:
    sql = "SELECT 1 FROM wake_marks WHERE agent_id = ? AND root_id = ? AND at >= ?"
    return bool(await store.read(sql, agent_id, root_id, since_ms))


async def read_wakes_since(store: Store, since_ms: int) -> list[Row]:
    """Return (agent id, subscription index, time in ms) for each wake since `since_ms`, oldest first."""
    sql = "SELECT agent_id, subscription, at FROM wake_marks WHERE at >= ? AND subscription IS NOT NULL ORDER BY at"
    return await store.read_items("wake_marks", make_row_validator(str, int, StoredTime), sql, since_ms)


async def read_last_wake_times(store: Store) -> dict[str, int]:
    """Return the time in ms of each agent's last wake."""
    sql = "SELECT agent_id, max(at) FROM wake_marks WHERE subscription IS NOT NULL GROUP BY agent_id"
    rows = await store.read_items("wake_marks", make_row_validator(str, StoredTime), sql)
    return dict(rows)
