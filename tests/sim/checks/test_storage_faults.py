"""Tests that a pause, a disk fault or a rollback exempts only the repeats and losses that it can cause."""

import math

import pytest

from feedmesh.sim.trace import records
from feedmesh.sim.trace.views.storage import DiskFaultPeriod, StorageHistory
from tests.sim.checks.trace_mutation import MutatedTrace


def record_trace(*steps):
    return MutatedTrace("nodes: [a, b]\nsteps:\n" + "".join(f"  - {step}\n" for step in steps))


def repeat_first_event(trace):
    trace.duplicate_record(trace.find_event("a", "b status event 1"), later_s=50)


@pytest.mark.parametrize(
    "steps",
    [
        ["wait: 2s", "backup: a", "restore: a"],
        ["wait: 2s", "diskFault: {node: a, full: true}", "restart: a"],
        ["wait: 2s", "pause: {node: a, duration: 10s}", "restart: {node: a, crash: true}"],
        ["diskFault: {node: a, latency: 2s}", "wait: 100ms", "restart: a"],
        ["diskFault: {node: a, latency: 1s}", "wait: 6s", "restart: {node: a, crash: true}"],
        ["diskFault: {node: a, full: true}", "wait: 5s", "heal: all", "restart: a"],
        ["deleteData: b", "diskFault: {node: b, full: true}", "restart: a"],
    ],
)
def test_fault_does_not_excuse_repeat_of_event_whose_cursor_was_saved(steps):
    trace = record_trace("publish: b", "wait: 100ms", *steps)
    repeat_first_event(trace)
    assert trace.violated == {("once", "a")}


def test_repeats_are_violations_without_the_record_that_excuses_them():
    trace = record_trace("diskFault: {node: a, full: true}", "publish: b", "wait: 5s", "restart: a")
    trace.remove_records(*trace.find_records(records.DiskChanged))
    assert trace.violated == {("once", "a")}
    trace = record_trace("backup: a", "publish: b", "wait: 5s", "restore: a")
    trace.remove_records(*trace.find_records(records.DataReplaced))
    assert trace.violated == {("once", "a")}


def test_restore_does_not_excuse_missing_gap():
    trace = record_trace("wait: 2s", "backup: a", "stop: a", "publish: b", "restart: b", "restore: a")
    trace.remove_records(*trace.find_events("a", "a feed:gap"), *trace.find_events("b", "a feed:gap"))
    assert trace.violated == {("no-silent-loss", "a")}


def test_delete_data_excuses_only_losses_before_the_new_first_contact():
    lose_events = ("stop: a", "publish: b", "restart: b")
    trace = record_trace(*lose_events, "deleteData: a", "wait: 2s", *lose_events)
    trace.remove_records(*trace.find_events("a", "a feed:gap"))
    assert "'event 2'" in trace.get_violation_message("no-silent-loss")


def test_restore_excuses_only_writes_after_the_backup():
    trace = record_trace("backup: a", "wait: 1s", "audit: a", "wait: 1s", "restore: a")
    trace.delay_record(trace.find_records(records.BackedUp)[0], 1.5)
    assert trace.violated == {("durable", "a")}


def test_pause_excuses_feed_down_only_while_it_lasts():
    trace = record_trace("pause: {node: b, duration: 2m}")
    trace.remove_records(*trace.find_records(records.Paused))
    assert ("quiet-is-not-down", "a") in trace.violated


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (StorageHistory(), 99),
        (StorageHistory(pauses=[(10, 50)]), 99),
        (StorageHistory(pauses=[(50, 99.5)]), 49),
        (StorageHistory(disk_faults=[DiskFaultPeriod(10, math.inf, 2, False)]), 90),
        (StorageHistory(disk_faults=[DiskFaultPeriod(98, math.inf, 2, False)]), 97),
        (StorageHistory([(20, 60)], [DiskFaultPeriod(60, 100, 0, True)]), 19),
    ],
)
def test_unsaved_window_extends_over_faults_that_delay_a_save(history, expected):
    assert history.get_unsaved_from(100, 1) == expected
