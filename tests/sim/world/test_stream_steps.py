"""The steps `injectFrame` and `startReader`, and `network.split`."""

import pytest

from feedmesh.sim.report.timeline import build_rows
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import ScenarioError
from feedmesh.sim.scenario.load import parse_scenario
from feedmesh.sim.trace import records


def run_steps(*steps, network="{}"):
    text = f"{{network: {network}, nodes: [a, b], steps: [{', '.join(steps)}]}}"
    return simulate(parse_scenario(text.encode(), "scenario"))


def test_literal_frame_reaches_follower_and_timeline():
    result = run_steps(
        r'injectFrame: {from: a, to: b, frame: "event: gap\ndata: {}"}',
        'expect: {node: a, type: "feed:gap", count: 1, within: 1s}',
    )
    assert result.passed
    assert any("a frame (literal) is injected" in row.text for row in build_rows(result.trace))


def test_inject_frame_fails_without_open_feed_unless_optional():
    step = "injectFrame: {from: a, to: b, frame: foreign, optional: %s}"
    [error] = run_steps("stop: b", step % "false").errors
    assert error.message == "cannot injectFrame: the feed that a reads from b is not open"
    assert run_steps("stop: b", step % "true").passed


def test_misspelled_frame_kind_is_rejected():
    with pytest.raises(ScenarioError, match="malformed, foreign"):
        run_steps("injectFrame: {from: a, to: b, frame: malformd}")


def test_stalled_reader_resumes_after_restart_with_one_gap():
    result = run_steps(
        *("startReader: {node: a, kind: status, stall: 10s}", "publish: {node: a, count: 3}"),
        *("wait: 1s", "restart: a", "publish: a"),
    )
    assert result.passed
    received = [record for record in result.trace if isinstance(record, records.ReaderReceived)]
    assert received[0].t >= 10
    assert (sum(r.event_count for r in received), sum(r.gap_count for r in received)) == (4, 1)


def test_split_network_delivers_partial_frames():
    result = run_steps("publish: {node: b, count: 10, every: 1s}", network="{split: true}")
    assert result.passed
    chunks = [r.data for r in result.trace if isinstance(r, records.Delivered) and r.data.startswith(b"id: ")]
    assert not all(chunk.endswith(b"\n\n") for chunk in chunks)


def test_replay_from_the_history_after_a_rename_does_not_count_as_a_readers_backlog():
    steps = [
        {"restart": {"node": "a", "set": {"node": {"name": "a2"}}}},
        {"startReader": {"node": "a", "stall": "1s"}},
        *[{"publish": {"node": "a", "count": 36, "data": {"text": "x" * 16_000}}}] * 4,
        {"restart": {"node": "a", "set": {"node": {"name": "a"}}}},
    ]
    nodes = {"a": {"events": {"history": True}}}
    simulate({"limits": {"backlogBytes": 2**20}, "nodes": nodes, "steps": steps}).raise_for_failure()


def test_catch_up_from_a_history_with_a_size_limit_does_not_count_as_a_readers_backlog():
    steps = [
        {"startReader": {"node": "a", "stall": "10s"}},
        *[{"publish": {"node": "a", "count": 36, "data": {"text": "x" * 16_000}}}, {"wait": "1s"}] * 5,
    ]
    nodes = {"a": {"events": {"ringSize": 5, "history": {"maxSize": "1MiB"}}}}
    simulate({"limits": {"backlogBytes": 2**20}, "nodes": nodes, "steps": steps}).raise_for_failure()
