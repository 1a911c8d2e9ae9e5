"""The search over a node's storage passes the real node, and detects mutants of its history and consumers."""

from unittest import mock

import pytest

from feedmesh.actors.consumers.registry import ConsumerRegistry
from feedmesh.actors.history.writer import HistoryWriter
from feedmesh.sim.explore.model import Bounds
from feedmesh.sim.explore.storage.search import explore_storage
from tests.sim.fuzz.mutants import MUTANTS

ONE_FAULT = [Bounds(event_count=1, fault_count=1)]


def test_node_keeps_the_guarantees():
    exploration = explore_storage(ONE_FAULT)
    assert (exploration.counterexample, exploration.is_complete) == (None, True)
    assert exploration.state_count > 50


def test_state_limit_makes_the_search_incomplete():
    exploration = explore_storage(ONE_FAULT, max_states=2)
    assert (exploration.state_count, exploration.is_complete) == (2, False)


@pytest.mark.parametrize(
    ("name", "guarantee"),
    [
        ("skip cursor load", "consumer-once"),
        ("commit cursor one batch after its events", "consumer-once"),
        ("report gap after every restart", "no-false-gap"),
        ("forget consumer state", "consumer-once"),
        ("rewind consumer at boot", "history-complete"),
    ],
)
def test_mutant_is_detected(name, guarantee):
    """A repeat violates several guarantees, and `guarantee` is the first on the shortest path."""
    with MUTANTS[name].apply_patches():
        assert explore_storage(ONE_FAULT).counterexample.error.guarantee == guarantee


async def commit_publishes_apart(
    registry, name, consumer_type, cursor, statements, drafts, original=ConsumerRegistry.commit_cursor
):
    await registry.history.publish_atomically(drafts, [])
    await original(registry, name, consumer_type, cursor, statements)


async def trust_restored_backup(writer, boot, original=HistoryWriter.start_boot):
    for record in writer._catalog.boots[-1:]:
        await writer._runtime.history_marker.write(record.boot)
    await original(writer, boot)


@pytest.mark.parametrize(
    ("owner", "method", "replacement", "guarantee", "last_step"),
    [
        (ConsumerRegistry, "commit_cursor", commit_publishes_apart, "consumer-once", "commit"),
        (HistoryWriter, "start_boot", trust_restored_backup, "history-complete", "backup"),
    ],
)
def test_counterexample_ends_with_the_fault(owner, method, replacement, guarantee, last_step):
    with mock.patch.object(owner, method, replacement):
        counterexample = explore_storage(ONE_FAULT).counterexample
    assert counterexample.error.guarantee == guarantee
    assert any(last_step in step.description for step in counterexample.steps[-2:])
