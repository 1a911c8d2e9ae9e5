"""Tests of `simulate`: user agents and apps, error reporting, and argument validation."""

from dataclasses import replace

import pytest
import trio

import feedmesh
from feedmesh.actors.node import NodeFactories
from feedmesh.actors.ring import Ring
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.store.store import build_statement
from tests.sim.scenario_helpers import load_yaml, run_passing, run_yaml


def test_user_agent_replaces_stub_and_runs_in_simulated_time():
    received = []

    async def coder(task):
        await trio.sleep(600)
        received.append(task.message)
        return "done"

    text = """
        nodes: {a: , b: {agents: {coder: }}}
        steps: [send: {node: a, peer: b, agent: coder, message: hi}, wait: 10m]
    """
    result = run_passing(text, agents={"b": {"coder": coder}})
    assert received == ["hi"]
    assert [event.summary for event in result.events("a", type="task:completed")] == ["completed in 600000ms"]


def test_an_app_is_started_again_at_each_boot():
    async def app(node):
        with feedmesh.new_root():
            node.bus.publish(kind="status", type="status", summary="app started")
        await trio.sleep_forever()

    result = run_passing("{nodes: [a, b], steps: [restart: a, wait: 1m, crash: a]}", apps={"a": app})
    assert len(result.events("b", kind="status", from_="a")) == 3


def test_an_exception_in_an_app_fails_the_run_and_keeps_its_traceback():
    async def app(node):
        await trio.sleep(5)
        raise LookupError("my bug")

    result = run_yaml("{nodes: [a], steps: []}", apps={"a": app})
    with pytest.raises(
        feedmesh.SimulationFailed, match=r"a, at 0:05.000: the app raised LookupError"
    ) as failure:
        result.raise_for_failure()
    assert isinstance(failure.value.__cause__, LookupError)


@pytest.mark.parametrize(("verb", "has_effect"), [("stop", True), ("crash", False)])
def test_finally_block_affects_bus_log_and_disk_after_stop_but_not_after_crash(verb, has_effect):
    query_results = []

    async def app(node):
        database = node.runtime.database
        query_results.append(
            await database.query("SELECT name FROM sqlite_master WHERE name = 'cleanup'", [])
        )
        try:
            await trio.sleep_forever()
        finally:
            node.bus.publish(kind="status", type="status", summary="cleanup")
            node.runtime.log("cleanup")
            with trio.CancelScope(shield=True):
                await database.commit([[build_statement("CREATE TABLE cleanup (x)")]])

    result = run_passing(f"{{nodes: [a, b], steps: [{verb}: a, wait: 5s]}}", apps={"a": app})
    effects = (
        result.events("a", kind="status"),
        result.events("b", kind="status"),
        "cleanup" in result.log("a"),
    )
    assert [bool(effect) for effect in (*effects, query_results[1])] == [has_effect] * 4


def test_unhandled_exception_in_node_fails_the_run():
    class BrokenRing(Ring):
        """A ring whose task raises."""

        def append_events(self, envelopes):
            if envelopes[0].kind == "status":
                raise StoreError("broken")
            return super().append_events(envelopes)

    result = run_yaml("{nodes: [a], steps: [publish: a]}", parts=NodeFactories(ring=BrokenRing))
    assert "the node raised StoreError('broken')" in [error.message for error in result.errors]


def test_unknown_node_error_suggests_closest_name():
    scenario = load_yaml("{nodes: [alpha], steps: []}")
    with pytest.raises(feedmesh.ScenarioError, match="apps: unknown node `alhpa`; did you mean `alpha`"):
        feedmesh.simulate(scenario, apps={"alhpa": trio.sleep_forever})
    with pytest.raises(ValueError, match="did you mean `alpha`"):
        feedmesh.simulate(scenario).events("alhpa")


def test_invalid_settings_in_scenario_built_in_python_are_rejected():
    with pytest.raises(feedmesh.ScenarioError, match="did you mean `events`"):
        feedmesh.simulate(replace(load_yaml("nodes: [a]"), defaults={"event": {}}))


def test_keyboard_interrupt_propagates_unwrapped():
    async def app(node):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_yaml("nodes: [a]", apps={"a": app})


def test_a_simulation_never_runs_a_command():
    with pytest.raises(feedmesh.ScenarioError, match="needs --real --allow-commands"):
        run_yaml("{nodes: {a: {command: [node, main.js]}}, steps: []}")


def test_seed_argument_is_equivalent_to_scenario_seed():
    scenario = feedmesh.load_scenario("catch-up")
    assert (
        feedmesh.simulate(scenario, seed=9).trace_hash
        == feedmesh.simulate(replace(scenario, seed=9)).trace_hash
    )


@pytest.mark.parametrize(
    ("code", "error_message"),
    [
        ({"agents": {"a": trio.sleep}}, "must be a mapping from agent id to function"),
        ({"agents": {"a": {"coder": "echo"}}}, "`coder` on `a` must be an `async def`"),
        ({"apps": {"a": [trio.sleep]}}, "the app on `a` must be an `async def`"),
    ],
)
def test_invalid_agents_or_apps_are_rejected_before_the_run(code, error_message):
    with pytest.raises(feedmesh.ScenarioError, match=error_message):
        run_yaml("nodes: [a]", **code)


def test_sync_function_fails_the_run_unless_it_returns_a_coroutine():
    text = "{nodes: [a], steps: [send: {node: a, agent: coder}]}"
    errors = run_yaml(text, agents={"a": {"coder": lambda _: "done"}}, apps={"a": lambda _: None}).errors
    assert ["define it with `async def`" in error.message for error in errors] == [True, True]
    assert "`coder`" in errors[1].message

    async def echo_text(text):
        return text

    assert run_passing(text, agents={"a": {"coder": lambda _: echo_text("done")}}).events(
        "a", type="task:completed"
    )
