"""Tests of crashes, pauses, disk faults, backups and data loss in the simulated world."""

import gc

import pytest
import trio

import feedmesh
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.store.store import build_statement
from feedmesh.sim.report.analysis.faults import iter_fault_intervals
from feedmesh.sim.report.timeline import build_rows
from feedmesh.sim.scenario import ScenarioError
from feedmesh.sim.trace import records
from tests.sim.scenario_helpers import get_records, load_yaml, run_passing, run_yaml


def build_scenario(*steps):
    return "nodes: [a]\nsteps:\n" + "".join(f"  - {step}\n" for step in steps)


@pytest.mark.parametrize(("crash", "expected_calls"), [(True, []), (False, ["finally"])])
def test_finally_block_runs_on_stop_but_not_on_crash(crash, expected_calls):
    calls, calls_at_boot = [], []

    async def app(_node):
        gc.collect(0)
        calls_at_boot.append(list(calls))
        try:
            with trio.move_on_after(3 if crash else 30):  # a timeout that expires after the crash
                await trio.sleep_forever()
        finally:
            calls.append("finally")

    run_passing(build_scenario(f"restart: {{node: a, crash: {crash}}}"), apps={"a": app})
    assert calls_at_boot == [[], expected_calls]


def test_exception_in_finally_block_of_crashed_boot_does_not_affect_the_result():
    async def app(_node):
        try:
            await trio.sleep_forever()
        finally:
            raise ZeroDivisionError

    run_passing(build_scenario("restart: {node: a, crash: true}"), apps={"a": app})


def test_paused_node_runs_no_timer_and_handles_no_request_until_it_resumes():
    tick_times = []

    async def app(_node):
        for _ in range(3):
            await trio.sleep(2)
            tick_times.append(trio.current_time())

    steps = ("wait: 2s", "pause: {node: a, duration: 10s, background: true}", "wait: 1s", "publish: a")
    result = run_passing(build_scenario(*steps), apps={"a": app})
    assert tick_times == [2, 13, 15]
    assert [record.t for record in get_records(result, records.Handled)] == [13]


@pytest.mark.parametrize("crash", [True, False])
def test_restart_ends_a_pause_which_then_does_not_resume_a_later_one(crash):
    result = run_passing(
        build_scenario(
            "pause: {node: a, duration: 10s, background: true}",
            f"restart: {{node: a, down: 1s, crash: {crash}}}",
            "pause: {node: a, duration: 20s}",
        )
    )
    faults = iter_fault_intervals(result.trace, 99)
    assert [(fault.t, fault.end) for fault in faults if fault.kind == "pause"] == [(1, 1), (2, 22)]


@pytest.mark.parametrize(("wait", "expected_rows"), [("400ms", []), ("600ms", [("x",)])])
def test_crash_interrupts_slow_commit_before_or_after_it_is_durable(wait, expected_rows):
    rows_at_boot, acknowledgements = [], []

    async def app(node):
        rows_at_boot.append(await node.store.read("SELECT name FROM sqlite_schema WHERE name = 'x'"))
        if len(rows_at_boot) == 1:
            await trio.sleep_until(2)
            await node.store.write(build_statement("CREATE TABLE x (y)"))
            acknowledgements.append(trio.current_time())

    steps = (
        "diskFault: {node: a, latency: 1s}",
        "wait: 1s",
        f"wait: {wait}",
        "restart: {node: a, crash: true}",
    )
    run_passing(build_scenario(*steps), apps={"a": app})
    assert (rows_at_boot, acknowledgements) == ([[], expected_rows], [])


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("full: true", ["ok", "database or disk is full"]),
        ("ioError: true", ["disk I/O error", "disk I/O error"]),
        ("latency: 1h", ["ok", "ok"]),
    ],
)
def test_disk_fault_lasts_until_heal_all(fault, expected):
    outcomes = []

    async def app(node):
        for start_time in (2, 10):
            await trio.sleep_until(start_time)
            for operation in (node.store.read("SELECT 1"), node.store.write()):
                try:
                    await operation
                    outcomes.append("ok")
                except StoreError as error:
                    outcomes.append(str(error))

    run_passing(build_scenario(f"diskFault: {{node: a, {fault}}}", "wait: 5s", "heal: all"), apps={"a": app})
    assert outcomes == [*expected, "ok", "ok"]


def test_write_refused_by_failing_disk_is_in_timeline_and_does_not_fail_the_run():
    result = run_passing(build_scenario("diskFault: {node: a, full: true}", "audit: a"))
    descriptions = {row.description for row in build_rows(result.trace)}
    assert {
        "has a full disk",
        "refuses POST /api/events/batch with 503",
        "has a healthy disk",
    } <= descriptions


def test_restore_keeps_only_what_preceded_the_backup_and_delete_data_keeps_nothing():
    counts = []

    async def app(node):
        counts.extend(await node.store.read("SELECT count(*) FROM reminders"))

    remind = "remind: {node: a, agent: coder}"
    steps = (remind, "backup: a", remind, "restart: a", "restore: a", "deleteData: a", "restore: a")
    run_passing(build_scenario(*steps).replace("[a]", "{a: {agents: {coder: {}}}}"), apps={"a": app})
    assert counts == [(0,), (2,), (1,), (0,), (1,)]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["restore: a"], "a has no backup"),
        (
            ["diskFault: {node: a, ioError: true}", "restart: a"],
            "a did not start: its disk returns I/O errors",
        ),
        (["stop: a", "pause: {node: a, duration: 1s}"], "a is not running"),
        (["pause: {node: a, duration: 1s, background: true}"] * 2, "a is already paused"),
    ],
)
def test_impossible_step_fails_with_its_cause(steps, message):
    [error] = run_yaml(build_scenario(*steps)).errors
    assert message in error.message


def test_disk_fault_needs_a_fault():
    with pytest.raises(ScenarioError, match="needs a `latency` above zero"):
        load_yaml(build_scenario("diskFault: {node: a}"))


def test_publish_step_succeeds_right_after_an_io_error_is_healed():
    publish = {"publish": {"node": "a", "kind": "vote"}}
    steps = [{"diskFault": {"node": "a", "ioError": True}}, publish, {"heal": "all"}, publish]
    result = feedmesh.simulate({"nodes": ["a"], "defaults": {"events": {"history": True}}, "steps": steps})
    result.raise_for_failure()
    assert len(result.events("a", kind="vote")) == 1
