"""Applies a scenario's `limits` by replacing the node's constants for the duration of a run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from feedmesh.actors import budget, readers, ring
from feedmesh.actors.events import evictions, indexes, window
from feedmesh.actors.work import wakes, workflows
from feedmesh.sim.scenario.node_limits import NodeLimits

# A field of `NodeLimits`, and a constant that it lowers.
_CONSTANTS: list[tuple[str, ModuleType, str]] = [
    ("page_events", readers, "PAGE_EVENTS"),
    ("send_bytes", readers, "MAX_SEND_BYTES"),
    ("backlog_bytes", readers, "MAX_BACKLOG_BYTES"),
    ("total_backlog_bytes", budget, "STREAM_BUDGET_BYTES"),
    ("streams", readers, "MAX_STREAMS"),
    ("ring_data_bytes", window, "MIN_DATA_LIMIT_BYTES"),
    ("index_step_events", window, "_EVENTS_PER_INDEX_STEP"),
    ("evicted_keys", evictions, "MAX_FILTER_KEYS"),
    ("evicted_types", evictions, "MAX_TYPES"),
    ("pending_wakes", wakes, "MAX_PENDING_WAKES"),
    ("live_runs", workflows, "MAX_LIVE_RUNS"),
    ("live_value_bytes", workflows, "MAX_LIVE_VALUE_BYTES"),
    ("run_bytes", budget, "RUN_BUDGET_BYTES"),
    ("task_bytes", budget, "TASK_BUDGET_BYTES"),
    ("unstepped_events", window, "MAX_UNSTEPPED_EVENTS"),
    ("unstepped_events", ring, "MAX_UNSTEPPED_EVENTS"),
    ("unstepped_events", ring, "_MAX_UNSTEPPED_LIMIT"),
]


@contextmanager
def apply_limits(limits: NodeLimits) -> Iterator[None]:
    """Lower the constants that `limits` names. They are global, so use this only inside `run_seeded`."""
    with ExitStack() as restorers:
        for field_name, module, constant in _CONSTANTS:
            if value := getattr(limits, field_name):
                original = getattr(module, constant)
                restorers.callback(setattr, module, constant, original)
                setattr(module, constant, min(value, original))
        if step_events := limits.fail_above_indexed_events:
            for index_type in indexes.IdIndex, indexes.KeyIndex, indexes.TimeIndex:
                restorers.callback(setattr, index_type, "index_envelopes", index_type.index_envelopes)
                _enforce_index_step(index_type, step_events)
        if evicted_events := limits.fail_above_evicted_events:
            restorers.callback(setattr, window.Window, "resize", window.Window.resize)
            _enforce_compaction(window.Window, evicted_events)
        yield


def _enforce_compaction(window_type: Any, max_count: int) -> None:
    """Fail the run if a window keeps over `max_count` evicted events. No response reveals its memory."""
    resize = window_type.resize

    def resize_and_check(instance: Any, size: int) -> None:
        resize(instance, size)
        if (count := instance._oldest_offset) > max_count:
            raise AssertionError(f"a ring kept {count} evicted events, above the limit of {max_count}")

    window_type.resize = resize_and_check


def _enforce_index_step(index_type: Any, step_events: int) -> None:
    """Fail the run if an index grows by over `step_events` at once. Blocking takes no simulated time."""
    index_envelopes = index_type.index_envelopes

    def index_and_check(index: Any, max_count: int) -> None:
        previous_count = index.indexed_count
        index_envelopes(index, max_count)
        if (count := index.indexed_count - previous_count) > step_events:
            raise AssertionError(
                f"a query indexed {count} events in one step, above the limit of {step_events}"
            )

    index_type.index_envelopes = index_and_check
