"""The `reminders` table.

A reminder is `pending`, then `due` while its task is queued, and finally `dispatched`, `skipped` or
`canceled`. A dispatched reminder is reported as `failed` or `canceled` if the trace of its task says so.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct, convert, json

from feedmesh.actors.responses import ReminderStatus
from feedmesh.actors.runtime import Row, SqlValue, Statement
from feedmesh.actors.store.pages import read_page
from feedmesh.actors.store.rows import StoredTime, UnreadableRowError, decode_row, decode_rows
from feedmesh.actors.store.store import Store, build_statement


class Reminder(Struct, frozen=True):
    id: str
    title: str
    agent_id: str
    due_ms: StoredTime
    status: ReminderStatus
    reason: str | None  # why it was skipped, or why its task failed
    root_id: str
    parent_id: str | None
    task_id: str | None = None  # set when its task starts


_SELECT_WITH_TASK_STATUS = """
SELECT r.rowid AS rowid, id, title, r.agent_id AS agent_id, due_at,
    CASE WHEN t.status IN ('error', 'timeout') THEN 'failed' WHEN t.status = 'canceled' THEN 'canceled'
        ELSE r.status END AS status,
    coalesce(reason, substr(t.error, 1, 1000)), r.root_id AS root_id, r.parent_id, task_id
FROM reminders r LEFT JOIN traces t USING (task_id)
"""


def build_upsert(reminder: Reminder) -> Statement:
    """Insert or replace `reminder`. One that has fired becomes `pending` again only if `due_ms` differs.

    So a client can safely post the same reminder repeatedly.
    """
    return build_statement(
        "INSERT INTO reminders VALUES (?, ?, ?, ?, 'pending', NULL, ?, ?, NULL) ON CONFLICT (id) DO UPDATE SET"
        " title = excluded.title, agent_id = excluded.agent_id, due_at = excluded.due_at, status = 'pending',"
        " reason = NULL, task_id = NULL, root_id = excluded.root_id, parent_id = excluded.parent_id"
        " WHERE status = 'pending' OR due_at != excluded.due_at",
        *(
            reminder.id,
            reminder.title,
            reminder.agent_id,
            reminder.due_ms,
            reminder.root_id,
            reminder.parent_id,
        ),
    )


def build_status_update(
    reminder: Reminder, status: ReminderStatus, reason: str | None = None, task_id: str | None = None
) -> Statement:
    """Set the status of `reminder`, unless it has ended or its due time has changed since it was read."""
    return build_statement(
        "UPDATE reminders SET status = ?, reason = ?, task_id = ?"
        " WHERE id = ? AND due_at = ? AND +status IN ('pending', 'due')",
        *(status, reason, task_id, reminder.id, reminder.due_ms),
    )


def build_requeue() -> Statement:
    """Reset `due` reminders to `pending`: their tasks were still queued when the node stopped."""
    return build_statement("UPDATE reminders SET status = 'pending' WHERE status = 'due'")


async def read_earliest(
    store: Store, status: ReminderStatus, limit: int, excluded_agent_ids: Sequence[str] = ()
) -> list[Reminder]:
    return await _read_reminders(
        store,
        "status = ? AND agent_id NOT IN (SELECT value FROM json_each(?)) ORDER BY due_at, rowid LIMIT ?",
        *(status, json.encode(excluded_agent_ids).decode(), limit),
    )


async def read_still_due(store: Store, ids: Sequence[str]) -> list[Reminder]:
    placeholders = ", ".join("?" * len(ids))
    return await _read_reminders(
        store, f"id IN ({placeholders}) AND +status = 'due' ORDER BY due_at, rowid", *ids
    )


async def find_reminder(store: Store, reminder_id: str) -> Reminder | None:
    rows = await store.read(f"{_SELECT_WITH_TASK_STATUS} WHERE id = ?", reminder_id)
    return decode_row(rows[0][1:], _decode_reminder, "reminders") if rows else None


async def read_newest(
    store: Store, filters: Mapping[str, str | None], before_rowid: int, limit: int
) -> list[tuple[int, Reminder | None]]:
    """Return (rowid, reminder) pairs, newest first, with `None` for an unreadable reminder."""
    return [
        (row[0], next(iter(decode_rows([row[1:]], _decode_reminder, "reminders", store.log)), None))
        for row in await read_page(store, _SELECT_WITH_TASK_STATUS, filters, before_rowid, limit)
    ]


async def _read_reminders(store: Store, condition: str, *parameters: SqlValue) -> list[Reminder]:
    """Read pending or due reminders. An unreadable one is marked `skipped`, or it would fill every batch."""
    while True:
        reminders, skip_updates = [], []
        rows = await store.read(
            f"SELECT *, rowid, CAST(id AS BLOB) FROM reminders WHERE {condition}", *parameters
        )
        for *row, rowid, stored_id in rows:
            if str(row[0]).encode() != stored_id:
                row[0] = stored_id  # It is not valid UTF-8, so no update by id would find it.
            try:
                reminders.append(decode_row(tuple(row), _decode_reminder, "reminders"))
            except UnreadableRowError as error:
                store.log(str(error))
                sql = "UPDATE reminders SET status = 'skipped', reason = ? WHERE rowid = ?"
                skip_updates.append(build_statement(sql, str(error), rowid))
        if not skip_updates:
            return reminders
        await store.write(*skip_updates)


def _decode_reminder(row: Row) -> Reminder:
    return convert(dict(zip(Reminder.__struct_fields__, row, strict=True)), Reminder)
