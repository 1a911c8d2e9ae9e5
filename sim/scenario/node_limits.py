"""The `limits` of a scenario: lower values for the node's built-in limits, so that a small run reaches them."""

from feedmesh.actors.settings.types import Section
from feedmesh.sim.scenario.steps import Positive


class NodeLimits(Section, frozen=True, kw_only=True):
    """Each value replaces a constant in every simulated node. `None` keeps the constant."""

    page_events: Positive | None = None  # in one page of a stream
    send_bytes: Positive | None = None  # in one write to a stream
    backlog_bytes: Positive | None = None  # queued for one reader
    total_backlog_bytes: Positive | None = None  # queued for all readers
    streams: Positive | None = None  # of one caller
    ring_data_bytes: Positive | None = None  # of `data` in one window; never below 2 KiB for each event
    index_step_events: Positive | None = None  # indexed between two checkpoints
    fail_above_indexed_events: Positive | None = None  # not a constant: indexing more at once fails the run
    fail_above_evicted_events: Positive | None = None  # likewise for evicted events that are still in memory
    evicted_keys: Positive | None = None  # distinct filter keys whose evictions are tracked exactly
    evicted_types: Positive | None = None  # further types whose evictions are tracked
    pending_wakes: Positive | None = None
    live_runs: Positive | None = None
    live_value_bytes: Positive | None = None  # in the values of all live runs
    run_bytes: Positive | None = None  # the memory budget of all live runs
    task_bytes: Positive | None = None  # the memory budget of all unfinished tasks
    unstepped_events: Positive | None = (
        None  # the matches from which a search of the ring takes several steps
    )
