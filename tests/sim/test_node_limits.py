"""A scenario's `limits`."""

from unittest import mock

from feedmesh.actors import readers
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario.node_limits import NodeLimits
from feedmesh.sim.world.node_limits import apply_limits


def test_limit_applies_to_one_run_only():
    steps = [{"startReader": "a"}, {"request": {"node": "a", "path": "/events", "status": 503}}]
    assert simulate({"nodes": ["a"], "limits": {"streams": 1}, "steps": steps}).passed
    assert not simulate({"nodes": ["a"], "steps": steps}).passed


def test_limit_cannot_exceed_built_in_value():
    original = readers.PAGE_EVENTS
    with apply_limits(NodeLimits(page_events=original + 1)):
        assert original == readers.PAGE_EVENTS


def test_query_that_builds_its_index_at_once_fails_the_run():
    with mock.patch("feedmesh.actors.events.window.Window.update_indexes", mock.AsyncMock()):
        result = simulate("index-steps")
    assert any("in one step, above the limit of 4" in error.message for error in result.errors)
