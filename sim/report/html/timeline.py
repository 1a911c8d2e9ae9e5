"""The scenario's steps, and the entries that the user steps through."""

from collections.abc import Iterator
from itertools import pairwise

from feedmesh.actors.feed import LinkState
from feedmesh.sim.report.analysis import RunAnalysis
from feedmesh.sim.report.html.structs import PageStruct
from feedmesh.sim.report.timeline import build_rows
from feedmesh.sim.trace import records
from feedmesh.sim.trace.views.machines import get_time

# Above this count, low-priority ("faint") rows such as arrivals are dropped: they would be most of the file.
_MAX_TIMELINE_ENTRIES = 10_000
# A fault that is recorded within this time after a step starts is the step's immediate effect.
_EFFECT_WINDOW_S = 0.05
# A reconnect gets an entry only if it takes this long. Most take milliseconds.
_MIN_RECONNECT_S = 2.0
_EFFECT_RECORDS = (
    *(records.Faulted, records.Healed, records.Injected, records.Stopped, records.Booted),
    *(records.Reloaded, records.Paused, records.DiskChanged, records.Skewed),
)


class StepView(PageStruct, frozen=True):
    t: float
    line: int
    failed_at: float | None


class TimelineEntry(PageStruct, frozen=True):
    t: float
    node: str
    text: str
    tone: str
    event: str | None = None  # the id of the event that is published, received or lost at `t`


def find_effect_times(run: RunAnalysis) -> dict[float, float]:
    """Return, by the start time of a step, the time at which the fault that it starts or ends has changed."""
    effect_times: dict[float, float] = {}
    starting: list[records.Step] = []  # the records of one step, which has one for each node that it names
    for record in run.timestamps.trace:
        if isinstance(record, records.Step):
            starting = [*(it for it in starting if it.position == record.position), record]
        elif isinstance(record, records.Done):
            starting = [it for it in starting if it.marker != record.marker]
        elif isinstance(record, _EFFECT_RECORDS):
            effect_times |= {it.t: record.t for it in starting if record.t - it.t < _EFFECT_WINDOW_S}
    return effect_times


def build_step_views(run: RunAnalysis, effect_times: dict[float, float]) -> list[StepView]:
    source, trace = run.result.scenario.source, run.timestamps.trace
    lines = source.lines if source else {}
    failure_times = {it.marker: it.t for it in trace if isinstance(it, records.Done) and it.error is not None}
    steps = (
        StepView(effect_times.get(step.t, step.t), lines[step.position], failure_times.get(step.marker))
        for step in trace
        if isinstance(step, records.Step) and step.position in lines
    )
    return sorted(steps, key=get_time)


def build_timeline(run: RunAnalysis, effect_times: dict[float, float]) -> list[TimelineEntry]:
    """Return the rows of the terminal's timeline, and entries for losses and reconnects, which have no row."""
    rows = build_rows(run.timestamps.trace)
    if len(rows) > _MAX_TIMELINE_ENTRIES:
        rows = [row for row in rows if row.tone != "faint"]
    entries = [
        TimelineEntry(
            max(effect_times.get(row.t, row.t), row.last_t),
            row.node,
            row.description,
            row.tone,
            row.events[-1].id if row.events else None,
        )
        for row in rows
    ]
    occupied_times = {entry.t for entry in entries}
    # At one time, the last entry is displayed. A loss must not replace the crash or the gap that causes it.
    extra_entries = (*_iter_loss_entries(run), *_iter_reconnect_entries(run))
    entries += (entry for entry in extra_entries if entry.t not in occupied_times)
    return sorted(entries, key=get_time)


def _iter_loss_entries(run: RunAnalysis) -> Iterator[TimelineEntry]:
    for loss in run.losses:
        first = loss.events[0]
        text = f"loses an unread event: {first.reason}"
        yield TimelineEntry(first.t, loss.follower, text, "bad", first.entry.event.id)


def _iter_reconnect_entries(run: RunAnalysis) -> Iterator[TimelineEntry]:
    for feed in run.feeds:
        for previous, (change, following) in zip(
            feed.link_changes, pairwise(feed.link_changes[1:]), strict=False
        ):
            is_reconnect = (previous.state, change.state) == (LinkState.UP, LinkState.CONNECTING)
            if is_reconnect and following.t - change.t >= _MIN_RECONNECT_S:
                yield TimelineEntry(
                    change.t, feed.follower.node, f"reconnects to {feed.peer.node}", "warning"
                )
