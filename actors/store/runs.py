"""Workflow runs, their user tasks, and when each schedule last fired."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from feedmesh.actors.responses import RunStatus, RunSummary
from feedmesh.actors.runtime import Row, Statement
from feedmesh.actors.settings import Seconds, WorkflowStep
from feedmesh.actors.store.pages import read_page
from feedmesh.actors.store.rows import StoredTime, decode_row, decode_rows, make_row_validator
from feedmesh.actors.store.store import Store, build_statement


class RunPlan(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The immutable part of a run. `steps` is a copy, so editing the workflow does not affect the run."""

    run_id: str
    workflow_id: str
    root_id: str
    parent_id: str | None
    steps: tuple[WorkflowStep, ...]
    input: dict[str, Any]
    event_id: str | None = None  # of its `created` event; absent in a run that 0.1.0 stored


class Step(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A step that a run has reached. Times are wall-clock milliseconds, which stay valid after a restart."""

    number: int  # from 1
    action: str
    status: Literal["running", "waiting", "ok", "skipped", "failed", "timeout", "canceled"]
    started_at: StoredTime
    finished_at: int | None = None
    until: StoredTime | None = None  # the end of a sleep
    deadline: StoredTime | None = None
    task_id: str | None = None  # the id of a user task, or of an agent's trace
    values: dict[str, Any] = {}  # an agent's output, a signal's payload or a user's submitted values
    error: str | None = None
    peer: str | None = None  # the node that has the trace, if it is not this one
    title: str | None = None  # of a user task, with its values substituted
    submitted_by: str | None = None  # who submitted or canceled the user task
    authenticated: bool | None = None  # whether `submitted_by` is the name of the caller's token

    @property
    def name(self) -> str:
        return f"step-{self.number}"


class StoredSignal(Struct, frozen=True):
    """A signal that was sent to one run before the run reached its `waitFor`."""

    name: str
    payload: dict[str, Any]


class RunChanges(NamedTuple):
    run_id: str
    status: RunStatus
    steps: Sequence[Step]  # new or changed
    signals: Sequence[StoredSignal]


SavedRun = tuple[RunPlan, RunStatus, list[Step], list[StoredSignal]]

_encode = msgspec.json.Encoder(enc_hook=float).encode
_decode_plan = msgspec.json.Decoder(RunPlan, dec_hook=lambda _, seconds: Seconds(seconds)).decode
_decode_signals = msgspec.json.Decoder(list[StoredSignal]).decode
_decode_step = msgspec.json.Decoder(Step).decode


def build_insert(plan: RunPlan) -> list[Statement]:
    return [
        build_statement("INSERT INTO runs (run_id, status) VALUES (?, 'running')", plan.run_id),
        build_statement("INSERT INTO run_plans VALUES (?, ?)", plan.run_id, _encode(plan).decode()),
    ]


def build_update(changes: Sequence[RunChanges]) -> list[Statement]:
    steps = [(change.run_id, step) for change in changes for step in change.steps]
    return [
        Statement(
            "UPDATE runs SET status = ?, signals = ? WHERE run_id = ?",
            [(status, _encode(signals).decode(), run_id) for run_id, status, _, signals in changes],
        ),
        Statement(
            "INSERT OR REPLACE INTO run_steps VALUES (?, ?, ?)",
            [(run_id, step.number, _encode(step).decode()) for run_id, step in steps],
        ),
        Statement(
            "INSERT OR IGNORE INTO user_tasks VALUES (?, ?)",
            [(step.task_id, run_id) for run_id, step in steps if step.action == "userTask" and step.task_id],
        ),
    ]


def build_failure_update(run_id: str) -> Statement:
    return build_statement("UPDATE runs SET status = 'failed' WHERE run_id = ?", run_id)


async def read_live_rowids(store: Store) -> list[int]:
    """Return the rowid of each running or paused run, in the order of the run ids."""
    rows = await store.read("SELECT rowid FROM runs WHERE status IN ('running', 'paused') ORDER BY run_id")
    return [rowid for (rowid,) in rows]


async def read_runs(store: Store, rowids: Sequence[int]) -> tuple[list[SavedRun], dict[str, RunPlan | None]]:
    """Return the readable runs, and by run id the plan of each other one, if that much is readable."""
    rows = await _read_runs(store, f"runs.rowid IN ({', '.join('?' * len(rowids))})", *rowids)
    saved_runs = decode_rows(rows, _decode_run, "runs", store.log)
    readable_ids = {plan.run_id for plan, *_ in saved_runs}
    return saved_runs, {row[0]: _try_decode_plan(row[2]) for row in rows if row[0] not in readable_ids}


def _try_decode_plan(encoded_plan: str) -> RunPlan | None:
    try:
        return _decode_plan(encoded_plan)
    except ValueError, TypeError, RecursionError:
        return None


async def find_run(store: Store, run_id: str) -> SavedRun | None:
    rows = await _read_runs(store, "run_id = ?", run_id)
    return decode_row(rows[0], _decode_run, "runs") if rows else None


async def find_output(store: Store, run_id: str, step_number: int) -> Any:
    """Return the output of an agent step, or `None` if its row is missing or unreadable."""
    sql = "SELECT run_id, step FROM run_steps WHERE run_id = ? AND number = ?"
    steps = await store.read_items("run_steps", lambda row: _decode_step(row[1]), sql, run_id, step_number)
    return steps[0].values.get("previous") if steps else None


_SELECT_SUMMARIES = """
SELECT runs.rowid AS rowid, run_id, iif(json_valid(plan), json_extract(plan, '$.workflowId'), NULL) AS workflow_id,
    iif(json_valid(plan), json_extract(plan, '$.rootId'), NULL) AS root_id, status, plan,
    (SELECT step FROM run_steps s WHERE s.run_id = runs.run_id AND number = 1),
    (SELECT step FROM run_steps s WHERE s.run_id = runs.run_id ORDER BY number DESC LIMIT 1)
FROM runs JOIN run_plans USING (run_id)
"""


async def read_newest(
    store: Store, filters: Mapping[str, str | None], before_rowid: int, limit: int
) -> list[tuple[int, RunSummary | None]]:
    """Return (rowid, summary) pairs, newest first, with `None` for an unreadable run."""
    return [
        (row[0], next(iter(decode_rows([row[1:]], _decode_summary, "runs", store.log)), None))
        for row in await read_page(store, _SELECT_SUMMARIES, filters, before_rowid, limit)
    ]


def _decode_summary(row: Row) -> RunSummary:
    run_id, workflow_id, root_id, status, plan, first_step, last_step = row
    started_at, step = _decode_step(first_step).started_at, _decode_step(last_step)
    input_ = _decode_plan(plan).input
    return RunSummary(run_id, workflow_id, root_id, status, started_at, input_, step.number, step.action)


async def _read_runs(store: Store, where: str, *parameters: str | int) -> list[Row]:
    """Return (run id, status, plan, signals, steps) for each run. The last three are still encoded."""
    # A single query reads a run and its steps from the same snapshot.
    rows = await store.read(
        "SELECT run_id, status, iif(number = 1, plan, NULL), iif(number = 1, signals, NULL), step"
        " FROM runs LEFT JOIN run_plans USING (run_id) LEFT JOIN run_steps USING (run_id)"
        f" WHERE {where} ORDER BY run_id, number",
        *parameters,
    )
    runs: dict[str, Row] = {}
    for run_id, status, plan, signals, step in rows:
        runs.setdefault(run_id, (run_id, status, plan, signals, []))[-1].append(step)
    return list(runs.values())


def _decode_run(row: Row) -> SavedRun:
    run_id, status, encoded_plan, encoded_signals, encoded_steps = row
    plan, steps = _decode_plan(encoded_plan), list(map(_decode_step, encoded_steps))
    expected_steps = [(number, step.action) for number, step in enumerate(plan.steps[: len(steps)], 1)]
    if plan.run_id != run_id or [(step.number, step.action) for step in steps] != expected_steps:
        raise ValueError("its steps do not match its plan")
    return plan, msgspec.convert(status, RunStatus), steps, _decode_signals(encoded_signals)


async def find_user_task_run_id(store: Store, task_id: str) -> str | None:
    rows = await store.read("SELECT run_id FROM user_tasks WHERE task_id = ?", task_id)
    return rows[0][0] if rows else None


def build_fire_time_upsert(workflow_id: str, now_ms: int) -> Statement:
    return build_statement("INSERT OR REPLACE INTO schedules VALUES (?, ?)", workflow_id, now_ms)


async def read_last_fire_times(store: Store) -> dict[str, int]:
    sql = "SELECT workflow_id, fired_at FROM schedules"
    return dict(await store.read_items("schedules", make_row_validator(str, StoredTime), sql))
