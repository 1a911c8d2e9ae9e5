"""Traces: the full record of each task, written from its typed payloads."""

from collections.abc import Callable, Mapping
from typing import Literal

import trio
from msgspec import Struct

from feedmesh.actors.events.payloads import TaskCompleted, TaskStarted, TaskStatus, TaskStep
from feedmesh.actors.runtime import Row, SqlValue, Statement, StoreError
from feedmesh.actors.store.pages import read_page
from feedmesh.actors.store.rows import StoredTime, make_row_validator
from feedmesh.actors.store.store import STORE_RETRY_INTERVAL_S, Store, build_statement
from feedmesh.actors.wakeup import Wakeup


class TraceHead(Struct, frozen=True, rename="camel"):
    task_id: str
    agent_id: str
    channel: str
    chat_id: str
    status: TaskStatus | Literal["in-flight", "queued", "forwarded"]  # the last two are never stored
    started_at: int
    finished_at: int | None
    duration_ms: int | None
    error: str | None
    root_id: str
    original_message: str
    final_response: str | None


class TraceStep(Struct, frozen=True, rename="camel"):
    task_id: str
    seq: int
    name: str
    output_summary: str
    started_at: int
    ms: int
    # AgentX clients expect these fields. A step here is only a line of text, so they keep their defaults.
    status: str = "ok"
    action: str | None = None
    input_summary: str | None = None
    error: str | None = None


class Trace(Struct, frozen=True, omit_defaults=True):
    task: TraceHead
    steps: list[TraceStep]
    peer: str | None = None  # if it was fetched from a peer


_HEAD_COLUMNS = (
    *("task_id", "agent_id", "channel", "chat_id", "status", "started_at", "finished_at", "duration_ms"),
    *("error", "root_id", "original_message", "final_response"),
)
_UNBOUNDED_COLUMNS = ("channel", "chat_id", "error", "original_message", "final_response")

# A list truncates each of `_UNBOUNDED_COLUMNS` to this length. Otherwise 1,000 traces could take gigabytes.
PREVIEW_CHARS = 1000


def build_insert(
    task: TaskStarted, root_id: str, parent_id: str | None, event_id: str | None, now_ms: int
) -> Statement:
    return build_statement(
        "INSERT INTO traces (task_id, agent_id, channel, chat_id, status, started_at, root_id, parent_id,"
        " event_id, original_message) VALUES (?, ?, ?, ?, 'in-flight', ?, ?, ?, ?, ?)",
        *(task.task_id, task.agent_id, task.channel, task.chat_id, now_ms),
        *(root_id, parent_id, event_id, task.message),
    )


def build_completion_update(task: TaskCompleted, now_ms: int) -> Statement:
    output = task.content if task.status == "ok" else task.content or None
    return build_statement(
        "UPDATE traces SET status = ?, finished_at = ?, duration_ms = ?, error = ?, final_response = ?"
        " WHERE task_id = ?",
        *(task.status, now_ms, task.duration_ms, task.error, output, task.task_id),
    )


async def read_in_flight(store: Store) -> list[Row]:
    return await store.read_items(
        "traces",
        make_row_validator(str, str, StoredTime, str, str | None),
        "SELECT task_id, agent_id, started_at, root_id, coalesce(parent_id, event_id) FROM traces"
        " WHERE status = 'in-flight'",
    )


async def find_head(store: Store, task_id: str) -> TraceHead | None:
    heads = await store.read(f"SELECT {', '.join(_HEAD_COLUMNS)} FROM traces WHERE task_id = ?", task_id)
    return TraceHead(*heads[0]) if heads else None


async def find_trace(store: Store, task_id: str) -> Trace | None:
    if (head := await find_head(store, task_id)) is None:
        return None
    steps = await store.read("SELECT * FROM trace_steps WHERE task_id = ? ORDER BY seq", task_id)
    return Trace(head, [TraceStep(*step) for step in steps])


async def read_newest(
    store: Store, filters: Mapping[str, str | None], before_rowid: int, limit: int
) -> list[tuple[int, TraceHead]]:
    """Return (rowid, head) pairs, newest first. `filters` has the required value of each column."""
    columns = ", ".join(
        f"substr({name}, 1, {PREVIEW_CHARS}) AS {name}" if name in _UNBOUNDED_COLUMNS else name
        for name in _HEAD_COLUMNS
    )
    rows = await read_page(
        store, f"SELECT rowid AS rowid, {columns} FROM traces", filters, before_rowid, limit
    )
    return [(rowid, TraceHead(*row)) for rowid, *row in rows]


class BackgroundTraceWriter:
    """Writes steps in the background, so that disk latency does not slow down an agent that reports many."""

    def __init__(self, store: Store, log: Callable[[str], None]) -> None:
        self._store = store
        self._log = log
        self._steps: list[tuple[SqlValue, ...]] = []
        self._added = Wakeup()

    def add_step(self, step: TaskStep, start_ms: int, end_ms: int) -> None:
        self._steps.append(
            (step.task_id, step.seq, step.name, step.output, start_ms, max(0, end_ms - start_ms))
        )
        self._added.set()

    def pop_step_insert(self) -> Statement:
        """Remove the buffered steps and return a statement that inserts them. The caller must write it."""
        rows, self._steps = self._steps, []
        return Statement("INSERT INTO trace_steps VALUES (?, ?, ?, ?, ?, ?)", rows)

    async def run(self) -> None:
        while True:
            await self._added.wait()
            try:
                await self._store.write(self.pop_step_insert())
            except StoreError as error:
                self._log(f"failed to update traces, so some steps may be missing: {error}")
                await trio.sleep(STORE_RETRY_INTERVAL_S)
