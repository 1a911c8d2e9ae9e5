"""Tests of the traffic and fault steps, and of the phases of a run."""

import pytest

from feedmesh.sim.trace import records
from tests.sim.scenario_helpers import get_records, run_passing, run_yaml


@pytest.mark.parametrize(
    ("step", "error_message"),
    [
        ("publish: b", "cannot publish: b is not running"),
        ("crash: b", "cannot crash: b is not running"),
        ("request: {node: b, path: /health}", "connection refused"),
        ("publish: {node: a, kind: mesh}", "400"),
        ("send: {node: a, agent: nobody}", "nobody"),
        ("run: {node: a, workflow: nothing}", "404"),
    ],
)
def test_step_error_fails_the_run(step, error_message):
    result = run_yaml(f"{{nodes: [a, b], steps: [stop: b, {step}]}}")
    [error] = result.errors
    assert error_message in error.message
    assert not result.passed


def test_a_burst_larger_than_a_readers_backlog_reaches_a_follower_on_a_healthy_link():
    run_passing(f"""
        nodes: [a, b]
        steps:
          - publish: {{node: a, count: 20000, summary: {"😀" * 280}}}
          - expect: {{node: b, kind: status, count: 20000, within: 10s}}
    """)


def test_starting_a_running_node_does_nothing():
    assert len(get_records(run_passing("{nodes: [a], steps: [start: a, start: all]}"), records.Booted)) == 1


def test_steps_begin_once_first_contacts_and_probes_are_done():
    run_passing("""
        network: {latency: 0..400ms}
        nodes: {a: , b: {version: agentx-0.55}}
        steps:
          - request: {node: a, path: /mesh, answer: [{healthy: true, feed: {state: up}}]}
          - expect: {node: all, type: "feed:*", count: 0}
    """)


def test_after_the_last_step_faults_end_and_stopped_nodes_start():
    result = run_passing("{nodes: [a, b, c], steps: [crash: c, partition: [[a], [b]], publish: a, wait: 5m]}")
    assert result.events("b", kind="status") == result.events("c", kind="status") != []


def test_background_step_runs_concurrently_and_is_awaited_at_the_end():
    result = run_passing("""
        nodes: [a]
        steps:
          - {publish: {node: a, type: slow, count: 3, every: 1m}, background: true}
          - wait: 30s
          - publish: {node: a, type: quick}
    """)
    assert [event.type for event in result.events("a", kind="status")] == ["slow", "quick", "slow", "slow"]
    assert get_records(result, records.Settling)[0].t == pytest.approx(121)


def test_all_and_random_select_only_eligible_nodes():
    text = "{nodes: 4, steps: [crash: random, crash: random, publish: all, start: random]}"
    crashed = set()
    for seed in range(4):
        result = run_passing(text, seed=seed)
        down = frozenset(record.node for record in get_records(result, records.Stopped))
        assert {event.node for event in result.events("n1", kind="status")} == {"n1", "n2", "n3", "n4"} - down
        crashed.add(down)
    assert len(crashed) > 1


def test_a_random_partition_leaves_no_group_empty_and_cuts_both_ways():
    [fault] = get_records(run_passing("{nodes: 3, steps: [partition: {random: 3}]}"), records.Faulted)
    assert len(set(fault.links)) == 6


def test_heal_affects_one_direction_only():
    run_passing("""
        nodes: [a, b]
        steps:
          - partition: [[a], [b]]
          - publish: all
          - heal: {from: a, to: b}
          - expect: {node: a, from: b, kind: status, within: 1s}
          - expect: {node: b, from: a, kind: status, count: 0, for: 1m}
    """)


def test_proxy_replaces_token_in_limited_number_of_requests():
    run_passing("""
        nodes: [a, b]
        steps:
          - proxy: {from: a, to: b, token: wrong, path: /events, times: 2}
          - expect: {node: a, from: a, type: "feed:*", sequence: ["feed:down", "feed:up"], within: 10s}
          - expect: {node: a, from: a, type: "feed:down", summary: "401"}
    """)


def test_skew_offsets_one_wall_clock_and_persists_across_restart():
    result = run_passing("""
        nodes: {a: {agents: {coder: }}, b: }
        steps:
          - skew: {node: a, by: -1h}
          - restart: {node: a, down: 0}
          - publish: all
          - remind: {node: a, agent: coder, in: 10s}
          - expect: {node: a, type: "reminder:due", count: 0, for: 9s}
          - expect: {node: a, type: "reminder:due", within: 2s}
    """)
    times = {event.node: event.at[:19] for event in result.events("b", kind="status")}
    assert times == {"a": "2029-12-31T23:00:01", "b": "2030-01-01T00:00:01"}


def test_a_node_that_is_configured_while_stopped_starts_with_the_new_settings():
    run_passing("""
        nodes: [a]
        steps:
          - stop: a
          - configure: {node: a, set: {agents: {late: {takes: 3s}}}}
          - start: a
          - send: {node: a, agent: late}
          - expect: {node: a, summary: completed in 3000ms, within: 5s}
    """)


def test_token_can_be_rotated_when_trust_loopback_is_false():
    run_passing("""
        defaults: {auth: {trustLoopback: false}}
        nodes: [a, b]
        steps:
          - configure: {node: all, set: {auth: {token: rotated}}}
          - publish: a
          - request: {node: a, path: /mesh, status: 401}
          - request: {node: a, from: b, path: /mesh, token: rotated}
    """)


def test_sends_that_overlap_each_get_their_own_label():
    run_passing("""
        nodes: {a: , b: {agents: {coder: }}}
        steps:
          - send: {node: a, peer: b, agent: coder, as: one, background: true}
          - send: {node: a, peer: b, agent: coder, as: two, background: true}
          - wait: 5s
          - expect: {node: b, root: one, kind: agent, count: 2}
          - expect: {node: b, root: two, kind: agent, count: 2}
          - expect: {node: b, root: one, parent: two, count: 0}
    """)


def test_a_task_that_waits_in_a_queue_gets_its_label_when_it_starts():
    run_passing("""
        nodes: {a: {agents: {coder: {takes: 1m, maxConcurrent: 1}}}}
        steps:
          - send: {node: a, agent: coder}
          - send: {node: a, agent: coder, as: queued}
          - expect: {node: a, root: queued, kind: agent, count: 2, within: 3m}
    """)


def test_violates_passes_only_if_listed_guarantees_are_violated():
    text = "nodes: {a: {version: agentx-0.55}, b: }\nsteps: [publish: b, wait: 5s, restart: a]\n"
    assert run_yaml(text).passed  # an AgentX model is not checked by default
    assert not run_yaml(text + "judge: [a]").passed
    assert run_yaml(text + "judge: [a]\nviolates: [once]").passed
    assert run_yaml(text + "judge: [a]\nviolates: [once, durable]").not_violated == [(None, "durable")]
    assert not run_yaml(text + "judge: [a, b]\nviolates: {b: []}").passed
