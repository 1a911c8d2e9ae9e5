"""Spans from hand-built events: ordering, restarts, eviction and invalid lineage."""

import itertools

import pytest
import trio

from feedmesh.actors.events.envelope import Envelope
from feedmesh.otel import tracker
from feedmesh.otel.spans import RootSpans
from feedmesh.otel.tracker import FORWARD_EXPIRY_S, SpanTracker


def make_event(id_, node, kind_and_type, second, parent=None, ref=None, root="root", **data):
    at = f"2027-01-01T00:00:{second:02}.000Z"
    return Envelope(id_, root, node, *kind_and_type.split(), at, "", parent, None, ref, data or None)


# A run on `a` forwards a task to `b`, whose agent publishes an event that wakes an agent on `c`.
EVENTS_BY_NODE = {
    "a": [
        make_event("run", "a", "run created", 0, ref="r"),
        make_event("forward", "a", "mesh forward", 1, "run"),
        make_event("step", "a", "run ok", 5, "run", "r"),
        make_event("end", "a", "run completed", 6, "run", "r"),
    ],
    "b": [
        make_event("build", "b", "agent task:started", 2, "forward", "t1"),
        make_event("built", "b", "build done", 3, "build"),
        make_event("build-end", "b", "agent task:completed", 4, "forward", "t1", status="ok"),
    ],
    "c": [
        make_event("wake", "c", "agent task:started", 7, "built", "t2"),
        make_event("wake-end", "c", "agent task:completed", 8, "built", "t2", status="timeout"),
    ],
}
EVENTS = sorted(itertools.chain(*EVENTS_BY_NODE.values()), key=lambda event: event.at)
EXPECTED = [
    ("build", "forward", "ok"),
    ("forward", "run", "ok"),
    ("run", None, "ok"),
    ("wake", "build", "timeout"),
]


def describe_spans(spans):
    return sorted((span.start.id, span.parent_id, span.status) for span in spans)


def derive_spans(events):
    root = RootSpans()
    return [span for event in events for span in root.add_event(event)] + root.end_open_spans()


def make_tracker(stored_events, reads):
    async def read_root(root_id):
        reads.append(root_id)
        return [event for event in stored_events if event.root_id == root_id]

    return SpanTracker(read_root)


@pytest.mark.parametrize("order", ["abc", "bac", "bca"])
def test_parents_do_not_depend_on_which_feed_arrives_first(order):
    assert describe_spans(derive_spans([e for node in order for e in EVENTS_BY_NODE[node]])) == EXPECTED


def test_forward_ends_with_its_task_or_else_with_its_step():
    for events, second in ((EVENTS, "04"), (EVENTS_BY_NODE["a"], "05")):
        [forward] = (span for span in derive_spans(events) if span.type == "forward")
        assert forward.ended_at[17:19] == second


def test_task_that_a_completion_wakes_is_a_child_of_the_completed_task():
    woken = make_event("next", "c", "agent task:started", 9, "build-end", "t3")
    assert ("next", "build", "unknown") in describe_spans(derive_spans([*EVENTS, woken]))


def test_cyclic_parents_and_a_skewed_clock_give_a_valid_span():
    events = [
        make_event("x", "b", "note note", 1, "y"),
        make_event("y", "b", "note note", 1, "x"),
        make_event("task", "b", "agent task:started", 9, "x", "t"),
        make_event("end", "b", "agent task:completed", 2, "x", "t", status=["not", "text"]),
    ]
    [span] = derive_spans(events)
    assert (span.parent_id, span.ended_at) == (None, span.start.at)


@pytest.mark.parametrize("restart_index", range(len(EVENTS)))
async def test_restart_at_any_event_exports_each_span_once(restart_index):
    spans, reads = [], []
    for events in (EVENTS[:restart_index], EVENTS[restart_index:]):
        span_tracker = make_tracker(EVENTS, reads)
        for event in events:
            spans += await span_tracker.add_event(event)
    assert describe_spans(spans) == EXPECTED
    assert len(reads) == min(restart_index, 1)


async def test_evicted_root_is_read_again(monkeypatch):
    monkeypatch.setattr(tracker, "MAX_CACHED_EVENTS", 1)
    spans, reads = [], []
    span_tracker = make_tracker(EVENTS, reads)
    for event in EVENTS:
        spans += await span_tracker.add_event(event)
        await span_tracker.add_event(make_event(f"after-{event.id}", "a", "note note", 0, root=event.id))
    assert describe_spans(spans) == EXPECTED
    assert len(reads) > 1


async def test_only_a_forward_with_no_end_expires(clock):
    span_tracker = make_tracker([], [])
    for event in [*EVENTS, make_event("lost", "a", "mesh forward", 1, root="other")]:
        await span_tracker.add_event(event)
    assert span_tracker.pop_expired_forwards() == []
    await trio.sleep(FORWARD_EXPIRY_S)
    assert describe_spans(span_tracker.pop_expired_forwards()) == [("lost", None, "unknown")]
    assert span_tracker.pop_expired_forwards() == []
