"""Tests of the user's app, invariant and result check in `simulate`."""

import itertools
import time

import pytest
import trio
import trio.lowlevel

import feedmesh
from feedmesh.sim.findings import format_findings
from feedmesh.sim.report.html.replay_data import build_replay_data
from feedmesh.sim.reproducibility import compare_runs
from feedmesh.sim.world import watchdog


def simulate_steps(*steps, **code):
    return feedmesh.simulate({"nodes": ["a", "b"], "steps": list(steps)}, **code)


async def count_events(node):
    node.app_state.update(version=node.app_settings.get("version"), seen=[])
    node.bus.subscribe(lambda event: event.kind == "vote" and node.app_state["seen"].append(event.summary))


def build_vote_step(node, summary):
    return {"publish": {"node": node, "kind": "vote", "summary": summary}}


def test_restart_discards_app_state_applies_app_settings_and_delivers_catch_up_to_the_app():
    result = simulate_steps(
        build_vote_step("b", "before"),
        {"wait": "5s"},
        {"stop": "a"},
        build_vote_step("b", "while down"),
        {"restart": {"node": "a", "set": {"app": {"version": 2}}}},
        app=count_events,
    )
    assert result.get_app_state("a") == {"version": 2, "seen": ["while down"]}
    assert result.get_app_state("b") == {"version": None, "seen": ["before", "while down"]}


@pytest.mark.parametrize("verb", ["crash", "stop"])
def test_snapshot_omits_a_node_while_it_is_down(verb):
    observed = []

    def check_invariant(snapshot):
        observed.append((snapshot.running_nodes, bool(snapshot.get_app_state("a"))))

    simulate_steps({verb: "a"}, {"wait": "5s"}, app=count_events, check_invariant=check_invariant)
    changes = [value for value, _ in itertools.groupby(observed)]
    assert changes == [(["a", "b"], True), (["b"], False), (["a", "b"], True)]


def test_invariant_sees_a_timer_expire_and_reports_the_state_at_that_time():
    async def app(node):
        node.app_state["phases"] = phases = []
        await trio.sleep(7.25)
        phases.append("expired")
        await trio.sleep(0.001)
        phases.append("renewed")

    def check_invariant(snapshot):
        assert snapshot.get_app_state("a")["phases"] != ["expired"]

    result = simulate_steps(app=app, check_invariant=check_invariant)
    [error] = result.errors
    assert error.t == 7.25
    [problem] = build_replay_data(result).problems
    assert problem.app_states["a"] == "{'phases': ['expired']}"
    assert __file__ in problem.traceback[0]


@pytest.mark.parametrize("name", ["check_invariant", "check_result"])
@pytest.mark.parametrize(
    "check", [lambda _: False, lambda _: pytest.fail("no"), lambda it: it.get_app_state("x")]
)
def test_check_fails_the_run_once_if_it_raises_or_returns_false(name, check):
    [error] = simulate_steps(**{name: check}).errors
    assert error.message.startswith(name)


def test_final_state_is_copied_before_finally_blocks_run():
    async def app(node):
        node.app_state.update(node=node, flags={"is_open": True})
        try:
            await trio.sleep_forever()
        finally:
            node.app_state["flags"]["is_open"] = False

    assert simulate_steps(app=app).get_app_state("a")["flags"] == {"is_open": True}


def test_failed_expectation_has_the_app_state_at_its_time():
    steps = (
        build_vote_step("a", "1"),
        {"expect": {"node": "a", "kind": "none"}},
        {"wait": 1},
        build_vote_step("a", "2"),
    )
    [failure] = simulate_steps(*steps, app=count_events).failed_expectations
    assert failure.app_states["a"]["seen"] == ["1"]


@pytest.mark.parametrize("is_subscriber", [False, True])
def test_traceback_has_only_the_users_frames(is_subscriber):
    def read_missing_key(_):
        return {}["missing"]

    async def app(node):
        (node.bus.subscribe if is_subscriber else lambda function: function(None))(read_missing_key)

    findings = format_findings(simulate_steps(build_vote_step("a", "1"), apps={"a": app}))
    frames = [line for line in findings if "File " in line]
    assert all(__file__ in line for line in frames)
    assert f"line {read_missing_key.__code__.co_firstlineno + 1}, in read_missing_key" in frames[-1]


def test_failed_result_check_shows_the_consumer_states():
    async def app(node):
        async with node.open_consumer("tally", kind="status") as consumer:
            async for _ in consumer:
                consumer.state["total"] = 1

    scenario = {"nodes": {"a": {"events": {"history": True}}}, "steps": [{"publish": "a"}]}
    result = feedmesh.simulate(scenario, app=app, check_result=lambda _: False)
    assert format_findings(result)[-1] == "    app_state of a: {}; consumer tally: {'total': 1}"


def test_app_in_place_of_the_scenario_gets_an_error_with_the_right_call():
    with pytest.raises(feedmesh.ScenarioError, match=r"got function. Write simulate\(scenario, app=app\)"):
        feedmesh.simulate(count_events)


def test_agents_by_id_run_on_every_node():
    async def coder(task):
        return "done"

    result = simulate_steps({"send": {"node": "all", "agent": "coder"}}, agents={"coder": coder})
    assert {event.node for event in result.events("a", type="task:completed")} == {"a", "b"}


async def check_asynchronously(snapshot): ...


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"apps": count_events}, r"simulate\(scenario, app=app\)"),
        ({"app": {"a": count_events}}, r"simulate\(scenario, apps=\{'a': app\}\)"),
        ({"app": lambda: None}, r"async def app\(node\)"),
        ({"agents": [count_events]}, r"agents=\{'coder': coder\}"),
        ({"check_invariant": check_asynchronously}, "without `async`"),
        ({"check_result": True}, r"def check_result\(result\)"),
    ],
)
def test_wrong_argument_error_shows_the_right_call(code, message):
    with pytest.raises(feedmesh.ScenarioError, match=message):
        simulate_steps(**code)


async def poll_without_waiting(node):
    while True:
        await trio.lowlevel.checkpoint()


async def block_event_loop(node):
    time.sleep(3600)  # noqa: ASYNC251


async def reply_to_own_events(node):
    node.bus.subscribe(lambda _: node.bus.publish("status", "status", "again"))


@pytest.mark.parametrize(
    ("app", "message"),
    [
        (poll_without_waiting, r"test_apps.py:\d+: simulated time does not advance.*without waiting"),
        (block_event_loop, r"test_apps.py:\d+: simulated time does not advance.*without an `await`"),
        (reply_to_own_events, "simulated time does not advance.*its own events"),
    ],
)
def test_app_that_stops_simulated_time_gets_an_error(app, message, monkeypatch):
    monkeypatch.setattr(watchdog, "MAX_ITERATIONS_PER_INSTANT", 2000)
    if app is block_event_loop:
        monkeypatch.setattr(watchdog, "MAX_BLOCKING_S", 0.2)
    with pytest.raises(feedmesh.ScenarioError, match=message):
        simulate_steps(build_vote_step("a", "1"), app=app)
    assert simulate_steps().passed


def test_app_that_uses_a_thread_gets_a_warning():
    async def use_thread(node):
        await trio.to_thread.run_sync(int)

    assert "used `trio.to_thread`" in simulate_steps(app=use_thread).caveats[0]


@pytest.mark.parametrize(
    ("use_value", "difference"),
    [
        (
            lambda node, value: node.bus.publish("vote", "cast", str(value)),
            "`cast` event on a with summary '0'",
        ),
        (lambda node, value: node.app_state.update(key=value), "app_state['key'] of a"),
        (lambda node, value: 1 / value, "ZeroDivisionError"),
    ],
)
def test_comparison_names_the_first_difference_between_two_runs(use_value, difference):
    counter = itertools.count()

    async def app(node):
        use_value(node, next(counter))

    assert difference in compare_runs(*(simulate_steps(apps={"a": app}) for _ in range(2)))


def test_deterministic_app_has_no_difference():
    async def app(node):
        node.app_state.update(lock=trio.Lock(), value=node.surroundings.random())
        node.bus.publish("vote", "cast", node.surroundings.new_id())

    assert compare_runs(simulate_steps(app=app), simulate_steps(app=app)) is None
