"""Tests of the replay page's data. tests/web tests how it is drawn."""

import re
from dataclasses import replace

import pytest
from msgspec.structs import replace as replace_fields

from feedmesh.sim.checks import check_trace
from feedmesh.sim.report.html import render_replay
from feedmesh.sim.report.html.replay_data import build_replay_data
from feedmesh.sim.report.summary import build_summary_json
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import load_scenario
from feedmesh.sim.trace import PRIVATE_MARKER, records
from tests.sim.report.replay_checks import CHECKS, check_link_states, get_value_at, run_example

CUT = {"cut": {"from": "a", "to": "b", "mode": "reset"}}
PUBLISH_FIVE = {"publish": {"node": "b", "count": 5}}
SMALL_RING = {"events": {"ringSize": 3}}
HISTORY = {"events": {"history": True}}


def build_two_nodes(*steps, a=None, **b):
    return load_scenario({"nodes": {"a": a or {}, "b": {"peers": [], **b}}, "steps": list(steps)})


def simulate_two_nodes(*steps, **settings):
    replay_data = build_replay_data(simulate(build_two_nodes(*steps, **settings)))
    return replay_data, replay_data.feeds[0]


def simulate_bundled(name):
    return build_replay_data(simulate(load_scenario(name)))


def get_feed(replay_data, follower):
    return next(feed for feed in replay_data.feeds if feed.follower == follower)


@pytest.mark.parametrize(
    ("steps", "b", "count", "cause", "conditions"),
    [
        ([CUT, PUBLISH_FIVE], SMALL_RING, 2, "evicted", {"the link was cut": 2}),
        ([{"stop": "a"}, PUBLISH_FIVE, {"restart": "b"}], {}, 5, "stopped", {"a was not running": 5}),
        ([CUT, PUBLISH_FIVE, {"crash": "b"}], {}, 5, "crashed", {"the link was cut": 5}),
        ([PUBLISH_FIVE], {"version": "agentx-0.54"}, 5, "noFeed", {}),
        ([CUT, PUBLISH_FIVE, {"deleteData": "b"}], HISTORY, 5, "deleted", {"the link was cut": 5}),
        (
            [{"backup": "b"}, {"wait": 1}, CUT, PUBLISH_FIVE, {"restore": "b"}],
            HISTORY,
            5,
            "restored",
            {"the link was cut": 5},
        ),
        (
            [{"stop": "a"}, PUBLISH_FIVE, CUT, {"start": "a"}, PUBLISH_FIVE],
            SMALL_RING,
            7,
            "evicted",
            {"a was not running": 5, "the link was cut": 2},
        ),
    ],
)
def test_lost_events_have_cause_and_conditions(steps, b, count, cause, conditions):
    [loss] = build_summary_json(simulate(build_two_nodes({"wait": 2}, *steps, **b)))["lostEvents"]
    assert (loss["follower"], loss["peer"], loss["silent"]) == ("a", "b", False)
    assert (loss["count"], loss["types"]) == (count, {"status": count})
    assert (loss["cause"], loss["publishedWhile"]) == (cause, conditions)
    assert (loss["gapId"] is not None) == ("version" not in b)


def test_losses_of_a_partly_recorded_feed_are_listed_as_unknown():
    result = simulate(build_two_nodes(PUBLISH_FIVE))
    assert build_summary_json(result)["lostEvents"] == []
    trace = [replace_fields(it, witnessed=False) if type(it) is records.Booted else it for it in result.trace]
    [loss] = build_summary_json(replace(result, trace=trace, check_result=check_trace(trace)))["lostEvents"]
    assert (loss["follower"], loss["peer"], loss["count"], loss["cause"]) == ("a", "b", None, "unknown")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("history-full-disk", "not stored in b's history, because its disk was failing"),
        ("history-retention", "deleted from b's history by its retention or maxSize"),
        ("fault-01-no-cursor-yet", "skipped, although still in source's ring"),
        ("fault-05-login-page", "still unread when the run ended. It was published while agentx treated"),
        ("fault-09-renamed-peer", "sent by source, but discarded by agentx"),
    ],
)
def test_finding_gives_reason_and_agrees_with_ring(name, expected):
    run = run_example(load_scenario(name))
    [finding] = run.data.loss_findings
    assert finding.message.startswith(expected)
    for check in CHECKS:
        check(run)


def test_finding_names_lost_events_that_no_bar_counts():
    steps = [
        {"partition": {"groups": [["a"], ["b"]], "mode": "reset"}},
        {"wait": 3},
        PUBLISH_FIVE,
        {"crash": "b"},
    ]
    replay_data = build_replay_data(simulate(load_scenario({"nodes": ["a", "b"], "steps": steps})))
    finding, b = replay_data.loss_findings[0], replay_data.nodes[1]
    assert finding.title == "6 events from b never reached a (including b's own feed:down)"
    assert b.events[finding.position].summary == "event 1"
    lost_bursts = [(burst.label, burst.lost_count) for burst in b.bursts if burst.lost_count]
    assert lost_bursts == [("feed:down about a", 1), ("event 1 to 5", 5)]


def test_skipped_types_advance_cursor_and_are_not_losses():
    skipped = {"publish": {"node": "b", "count": 3, "kind": "agent", "type": "task:step"}}
    replay_data, feed = simulate_two_nodes(skipped)
    assert (feed.losses, feed.lost_counts) == ([], [])
    assert feed.cursor_moves[-1][1] == len(replay_data.nodes[1].events)

    replay_data, feed = simulate_two_nodes(CUT, PUBLISH_FIVE, skipped, PUBLISH_FIVE, **SMALL_RING)
    assert replay_data.loss_findings[0].count == feed.lost_counts[-1][1] == 7
    assert [burst.lost_count for burst in replay_data.nodes[1].bursts] == [0, 5, 0, 2, 0]


@pytest.mark.parametrize(
    ("scenario", "follower", "start", "end", "reason"),
    [
        (load_scenario("fault-07-catch-up-404"), "feedmesh", 3, 13, "404"),
        (
            build_two_nodes({"proxy": {"from": "a", "to": "b", "buffer": 4096}}, {"wait": 110}),
            "a",
            12,
            111,
            "its stream opened",
        ),
    ],
)
def test_link_stays_down_while_answered_attempts_fail(scenario, follower, start, end, reason):
    feed = get_feed(build_replay_data(simulate(scenario)), follower)
    last = [change for change in feed.states if change.t < end][-1]
    assert (last.state, last.t < start, reason in last.reason) == ("down", True, True)


@pytest.mark.parametrize(
    "name", ["agentx-anchors", "outage-during-io-errors", "slow-first-commit", "feed-off"]
)
def test_link_states_match_the_follower(name):
    check_link_states(run_example(load_scenario(name)))


@pytest.mark.parametrize(
    ("order", "guarantee", "timing"), [((1, 0), "in-order", "reordered"), ((0, 1, 0), "once", "duplicate")]
)
def test_violation_opens_the_arrival_that_is_repeated_or_out_of_order(order, guarantee, timing):
    result = simulate(build_two_nodes({"publish": {"node": "b", "count": 2}}))
    batch = next(
        it
        for it in result.trace
        if isinstance(it, records.Carried) and it.node == "a" and it.events[0].kind == "status"
    )
    events = [replace_fields(batch.events[index]) for index in order]
    trace = [replace_fields(batch, events=events) if it is batch else it for it in result.trace]
    replay_data = build_replay_data(replace(result, trace=trace, check_result=check_trace(trace)))

    [problem] = replay_data.problems
    [delivery] = (it for it in replay_data.feeds[0].deliveries if it.timing not in ("live", "late"))
    assert (problem.title, problem.event.summary) == (f"a violates {guarantee}", "event 1")
    assert (delivery.timing, delivery.count, delivery.t) == (timing, 1, problem.t)


def test_page_opens_on_the_guarantee_that_the_fuzzer_named():
    scenario = replace(load_scenario("fault-09-renamed-peer"), name="agentx-0.55 violates full-catch-up")
    assert build_replay_data(simulate(scenario)).problems[0].title == "agentx violates full-catch-up"


def test_failed_expectation_opens_before_later_steps_of_the_same_instant():
    replay_data, _ = simulate_two_nodes({"expect": {"node": "a", "kind": "announce"}}, CUT)
    expectation, cut = replay_data.steps
    assert expectation.t < replay_data.problems[0].t == expectation.failed_at < cut.t


def test_step_is_shown_once_its_fault_has_started_or_ended():
    steps = [
        CUT,
        {"diskFault": {"node": "all", "latency": "1ms"}},
        {"wait": 1},
        {"heal": "all"},
        {"crash": "b"},
    ]
    replay_data, _ = simulate_two_nodes(*steps)
    times = {entry.text.split(":")[0]: entry.t for entry in replay_data.timeline if entry.tone == "step"}

    def get_active_kinds(verb):
        return [fault.kind for fault in replay_data.faults if fault.t <= times[verb] < fault.end]

    assert [get_active_kinds(verb) for verb in ("cut", "diskFault", "heal", "crash")] == [
        ["link"],
        ["link", "disk", "disk"],
        [],
        ["downtime"],
    ]


def test_timeline_stops_where_a_silent_stream_times_out():
    replay_data = simulate_bundled("silent-link")
    [entry] = (it for it in replay_data.timeline if it.text == "reconnects to b")
    assert (round(entry.t), get_value_at(get_feed(replay_data, "a").states, entry.t, None)) == (
        45,
        "connecting",
    )


def test_history_outlasts_the_ring_until_its_retention_ends():
    b = {"events": {"ringSize": 3, "history": {"retention": "1m"}}}
    replay_data, _ = simulate_two_nodes({"wait": 20}, PUBLISH_FIVE, {"restart": "b"}, **b)
    node = replay_data.nodes[1]
    first = next(index for index, event in enumerate(node.events) if event.kind == "status")

    def is_stored(t):
        return any(it.first <= first < it.end and it.t <= t < it.until for it in node.stored_ranges)

    assert get_value_at(node.ring_starts, 22, 0) > first
    assert [is_stored(t) for t in (22, 30, 80, 82)] == [True, True, True, False]


def test_consumer_progress_survives_a_crash():
    [consumer] = simulate_bundled("consumer-crash").nodes[0].consumers
    counts = [(it.handled_count, it.waiting_count) for it in consumer.progress]
    assert counts == [(0, 0), *((count, 10 - count) for count in range(11))]


def test_simultaneous_records_get_increasing_timestamps():
    replay_data, _ = simulate_two_nodes(CUT, PUBLISH_FIVE, {"heal": "all"})
    times = [replay_data.faults[0].t, *replay_data.nodes[1].times[-5:], replay_data.faults[0].end]
    assert times == sorted(set(times))
    assert times[-1] - times[0] < 0.001


def test_feed_view_lists_follower_state_changes():
    _, feed = simulate_two_nodes(
        CUT, {"wait": 5}, {"heal": "all"}, {"wait": 30}, {"upgrade": {"node": "b", "to": "agentx-0.54"}}
    )
    assert (
        " ".join(state for _, state, _ in feed.states)
        == "connecting up connecting down up connecting down old"
    )


def test_fault_healed_in_one_direction_continues_in_the_other():
    replay_data, _ = simulate_two_nodes(
        {"partition": [["a"], ["b"]]}, {"heal": {"from": "a", "to": "b"}}, {"wait": 5}
    )
    assert [(fault.text, round(fault.end - fault.t)) for fault in replay_data.faults] == [
        ("a cannot reach b (silently)", 0),
        ("b cannot reach a (silently)", 5),
    ]


@pytest.mark.parametrize(
    ("steps", "text"),
    [
        ([{"partition": [["n1"], ["n2"], ["n3"]]}], "partition: n1 | n2 | n3"),
        ([{"partition": [[f"n{n}"] for n in range(1, 6)]}], "n1 and 4 more cannot reach each other"),
        (
            [
                {"partition": [["n1", "n2"], ["n3"]]},
                {"heal": {"from": "n1", "to": "n3"}},
                {"heal": {"from": "n3", "to": "n1"}},
            ],
            "partition: n2 | n3",
        ),
        (
            [
                {"partition": [["n1", "n2"], ["n3", "n4"]]},
                {"heal": {"from": "n1", "to": "n3"}},
                {"heal": {"from": "n3", "to": "n1"}},
            ],
            "n1 cannot reach n4; n2 cannot reach n3, n4; n3 cannot reach n2; n4 cannot reach n1, n2",
        ),
    ],
)
def test_fault_text_names_only_the_partitioned_nodes(steps, text):
    scenario = {"nodes": {f"n{n}": {"peers": []} for n in range(1, 7)}, "steps": steps}
    assert build_replay_data(simulate(load_scenario(scenario))).faults[-1].text == f"{text} (silently)"


def test_page_references_no_other_file_and_contains_no_token():
    result = simulate(load_scenario("wrong-token"))
    page = render_replay(result)
    assert re.findall(r'(?:src|href)="([^"]*)"', page) == ["data:,"]
    assert not re.search("^(import|export) ", page, re.MULTILINE)
    assert PRIVATE_MARKER not in page
