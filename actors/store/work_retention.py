"""Deletes the traces, runs and reminders that ended before a given time. Unfinished work is never deleted."""

from collections.abc import Sequence

from feedmesh.actors.runtime import Statement
from feedmesh.actors.store.store import Store, build_statement

# Items deleted per commit. This bounds how long the commit blocks other writes, although a trace can be large.
DELETE_BATCH_SIZE = 200

# After a restart, a live run reads the traces of its steps to avoid repeating them.
_SCAN_TRACES = """
SELECT rowid, task_id, started_at <= ?1, finished_at <= ?1 AND NOT EXISTS (
    SELECT 1 FROM runs WHERE run_id = chat_id AND runs.status IN ('running', 'paused')
) FROM traces
"""

_STEP_TIME = """(
    SELECT iif(json_valid(step), coalesce(json_extract(step, '$.finishedAt'), json_extract(step, '$.startedAt')), NULL)
    FROM run_steps s WHERE s.run_id = runs.run_id ORDER BY number {order} LIMIT 1
)"""
_SCAN_RUNS = f"""
SELECT rowid, run_id, status IN ('running', 'paused') OR {_STEP_TIME.format(order="ASC")} <= ?1,
    status NOT IN ('running', 'paused') AND {_STEP_TIME.format(order="DESC")} <= ?1
FROM runs
"""

_SCAN_FORWARDS = (
    "SELECT rowid, task_id, seen_at IS NULL OR seen_at <= ?1, seen_at <= ?1 FROM message_forwards"
)

# A reminder's status includes that of its task, so it expires with the trace.
_EXPIRED_REMINDERS = f"""
SELECT rowid FROM reminders r WHERE status IN ('dispatched', 'skipped', 'canceled') AND due_at <= ?1
    AND NOT EXISTS (SELECT 1 FROM traces t WHERE t.task_id = r.task_id AND coalesce(finished_at > ?1, 1))
LIMIT {DELETE_BATCH_SIZE}
"""


async def delete_finished_work(store: Store, until_ms: int, now_ms: int) -> None:
    """Delete the work that ended at or before `until_ms`. Raises `StoreError`."""
    while await store.read(_EXPIRED_REMINDERS, until_ms):
        await store.write(
            build_statement(f"DELETE FROM reminders WHERE rowid IN ({_EXPIRED_REMINDERS})", until_ms)
        )
    await _delete_expired(store, _SCAN_TRACES, until_ms, "task_id", ("traces", "trace_steps"))
    await _delete_expired(
        store, _SCAN_RUNS, until_ms, "run_id", ("runs", "run_plans", "run_steps", "user_tasks")
    )
    await _delete_expired(store, _SCAN_FORWARDS, until_ms, "task_id", ("message_forwards",))
    unseen = f"SELECT rowid FROM message_forwards WHERE seen_at IS NULL LIMIT {DELETE_BATCH_SIZE}"
    while await store.read(unseen):
        await store.write(
            build_statement(f"UPDATE message_forwards SET seen_at = ? WHERE rowid IN ({unseen})", now_ms)
        )


async def _delete_expired(
    store: Store, scan_sql: str, until_ms: int, key_column: str, tables: Sequence[str]
) -> None:
    """Delete the expired items from `tables`. `scan_sql` selects (rowid, key, is old, is expired).

    Rows are in the order of their start, so the scan ends at a batch with no old row, and needs no index.
    """
    sql, last_rowid = f"{scan_sql} WHERE rowid > ?2 ORDER BY rowid LIMIT {DELETE_BATCH_SIZE}", 0
    while (rows := await store.read(sql, until_ms, last_rowid)) and any(row[2] for row in rows):
        last_rowid = rows[-1][0]
        if keys := [(key,) for _, key, _, is_expired in rows if is_expired]:
            await store.write(*(Statement(f"DELETE FROM {it} WHERE {key_column} = ?", keys) for it in tables))
