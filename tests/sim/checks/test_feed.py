"""The checkers of the feed guarantees. In each scenario `a` follows `b`, and no node follows `a`."""

import pytest

from feedmesh.sim.checks import GUARANTEES, check_trace, get_settling_time_s
from feedmesh.sim.run import simulate
from feedmesh.sim.trace import records
from tests.sim.checks.trace_mutation import MutatedTrace


def build_trace(*steps, a="", b="", extra_nodes=""):
    nodes = f"{{a: {{{a}}}, b: {{peers: [], events: {{ringSize: 5}}, {b}}}, {extra_nodes}}}"
    return MutatedTrace(f"{{nodes: {nodes}, steps: [{', '.join(steps)}]}}")


def build_outage_trace(count, *, then="wait: 40s", publish="", **nodes):
    """`b` publishes one event that arrives live, and then `count` events during an outage."""
    return build_trace(
        *("publish: b", "wait: 5s", "cut: {from: a, to: b}", "wait: 1s"),
        *(f"publish: {{node: b, count: {count}, {publish}}}", "wait: 2m", "heal: all", then),
        **nodes,
    )


def violated_on_a(*guarantees):
    return {(guarantee, "a") for guarantee in guarantees}


def test_guarantee_count_and_empty_trace_checks_no_node():
    assert len(GUARANTEES) == 29
    assert check_trace([]).checked_nodes == ()


def test_duplicate_event_violates_once_with_both_arrivals_as_evidence():
    trace = build_outage_trace(3)
    first = trace.find_event("a", "event 1")
    trace.duplicate_record(first, later_s=2)
    [violation] = trace.check_result.violations
    assert (violation.guarantee, violation.node, violation.t) == ("once", "a", trace.get_time(first) + 2)
    assert [record.events[0].summary for record in violation.evidence] == ["event 1", "event 1"]


@pytest.mark.parametrize(
    ("wait", "crash", "is_allowed"),
    [("0.9s", "true", True), ("1.1s", "true", False), ("0.9s", "false", False)],
)
def test_duplicate_is_allowed_only_for_events_within_one_second_before_crash(wait, crash, is_allowed):
    trace = build_trace("publish: b", f"wait: {wait}", f"restart: {{node: a, crash: {crash}}}")
    trace.duplicate_record(trace.find_event("a", "event 1"), later_s=20)
    assert trace.violated == (set() if is_allowed else violated_on_a("once"))


def test_once_and_in_order_reset_on_version_change():
    steps = ("upgrade: {node: a, to: agentx-0.55}", "publish: b", "wait: 5s", "upgrade: {node: a}")
    assert len(build_trace(*steps).find_events("a", "event 1")) == 2


def test_reordered_events_violate_in_order():
    trace = build_outage_trace(3)
    trace.delay_record(trace.find_event("a", "event 2"), 0.001)
    assert trace.violated == violated_on_a("in-order")


def test_event_not_sent_by_its_publisher_violates_no_relay():
    trace = build_trace("publish: c", a="peers: [b]", extra_nodes="c: {peers: []}")
    trace.duplicate_record(trace.find_event("c", "event 1"), later_s=1, node="a")
    assert ("no-relay", "a") in trace.violated
    assert "which c never sent" in trace.get_violation_message("no-relay")


def test_peer_relaying_event_of_third_node_violates_no_relay():
    trace = build_trace("publish: c", "wait: 20s", a="peers: [b]", extra_nodes="c: {peers: []}")
    relayed_id = trace.records[trace.find_event("c", "event 1")].events[0].id
    trace.update_record(
        trace.find_call_record(records.Delivered, "/events"),
        data=b': feed b\n\ndata: {"id":"%s"}' % relayed_id.encode(),
    )
    assert ("no-relay", "b") in trace.violated


def test_delivery_of_skipped_type_violates_no_relay():
    trace = build_outage_trace(3)
    trace.update_event(trace.find_event("b", "event 2"), type="task:step")
    assert trace.violated == {("no-relay", "a"), ("no-relay", "b"), ("same-content", "b")}


def test_loss_without_gap_violates_no_silent_loss():
    trace = build_outage_trace(6)
    trace.remove_records(trace.find_event("a", "feed:gap"))
    assert trace.violated == violated_on_a("no-silent-loss")
    assert "'event 2' never arrived" in trace.get_violation_message("no-silent-loss")


def test_gap_emitted_after_later_events_violates_no_silent_loss():
    trace = build_outage_trace(6)
    trace.delay_record(trace.find_event("a", "feed:gap"), 0.001)
    assert ("no-silent-loss", "a") in trace.violated


def test_gap_does_not_cover_events_published_after_it():
    trace = build_trace("restart: b", "wait: 40s", "publish: b")
    trace.remove_records(*trace.find_events("a", "b system.boot")[1:], trace.find_event("a", "event 1"))
    assert "'event 1' never arrived" in trace.get_violation_message("no-silent-loss")


def test_events_evicted_before_first_contact_are_not_required():
    off, on = (f"mesh: {{feed: {{enabled: {state}}}}}" for state in ("false", "true"))
    trace = build_trace(
        "publish: {node: b, count: 9}", "wait: 1s", f"configure: {{node: a, set: {{{on}}}}}", a=off
    )
    assert len(trace.find_events("a", "b status")) == 5
    assert not trace.find_events("a", "feed:gap")


def test_missing_retained_event_violates_full_catch_up_even_with_gap():
    trace = build_outage_trace(6)
    trace.remove_records(trace.find_event("a", "event 3"))
    assert trace.violated == violated_on_a("full-catch-up")


def test_gap_without_loss_violates_no_false_gap():
    trace = build_outage_trace(5)
    trace.add_event("a", trace.get_time(trace.find_event("a", "feed:up")), "feed:gap", "peer b gap: maybe")
    assert trace.violated == violated_on_a("no-false-gap")


def test_gap_for_evicted_events_of_skipped_type_violates_no_false_gap():
    trace = build_outage_trace(9, publish='type: "task:step"')
    trace.add_event("a", trace.get_time(trace.find_event("a", "feed:up")), "feed:gap", "peer b gap: maybe")
    assert trace.violated == violated_on_a("no-false-gap")


@pytest.mark.parametrize(
    "cause", [lambda: build_outage_trace(6), lambda: build_trace("restart: b", "wait: 40s")]
)
def test_second_gap_for_same_cause_violates_no_false_gap(cause):
    trace = cause()
    trace.add_event(
        "a", trace.get_time(trace.find_event("a", "feed:gap")) + 1, "feed:gap", "peer b gap: again"
    )
    assert trace.violated == violated_on_a("no-false-gap")


def test_agentx_peer_that_evicted_every_anchor_allows_one_gap():
    trace = build_outage_trace(9, publish='type: "task:step"', b="version: agentx-0.55")
    [gap] = trace.find_events("a", "feed:gap")
    trace.add_event("a", trace.get_time(gap) + 1, "feed:gap", "peer b gap: again")
    assert trace.violated == violated_on_a("no-false-gap")


def test_gap_is_allowed_despite_anchor_when_agentx_uptime_is_inconclusive():
    def build_reconnect_trace(*fault):
        brief_outage = ("cut: {from: a, to: b, mode: reset}", "heal: all", "wait: 5s")
        steps = (
            "publish: {node: a, count: 9}",
            "wait: 1s",
            *brief_outage,
            *fault,
            "proxy: {from: a, to: b, closeAfter: 1h}",
        )
        nodes = "{a: {}, b: {version: agentx-0.55, events: {ringSize: 5}}}"
        return MutatedTrace(f"{{nodes: {nodes}, steps: [{', '.join(steps)}, wait: 5s]}}")

    baseline = build_reconnect_trace()
    for fault in ("proxy: {from: a, to: b, path: /health, status: 502}", "skew: {node: a, by: 1h}"):
        assert (
            len(build_reconnect_trace(fault).find_events("a", "feed:gap"))
            == len(baseline.find_events("a", "feed:gap")) + 1
        )
    baseline.add_event("a", 12, "feed:gap", "peer b gap: maybe")
    assert ("no-false-gap", "a") in baseline.violated


def test_consecutive_downs_violate_down_up_alternate():
    trace = build_outage_trace(3)
    trace.add_event(
        "a", trace.get_time(trace.find_event("a", "feed:down")) + 1, "feed:down", "peer b unreachable: still"
    )
    assert trace.violated == violated_on_a("down-up-alternate")


def test_up_without_down_violates_down_up_alternate():
    trace = build_trace("wait: 5s")
    trace.add_event("a", 3, "feed:up", "peer b reachable again")
    assert trace.violated == violated_on_a("down-up-alternate")


@pytest.mark.parametrize(("late_s", "expected"), [(4.9, set()), (5.1, violated_on_a("down-is-said"))])
def test_down_later_than_sixty_seconds_violates_down_is_said(late_s, expected):
    trace = build_outage_trace(3)
    trace.delay_record(trace.find_event("a", "feed:down"), late_s)
    assert trace.violated == expected


def test_bytes_of_an_incomplete_frame_do_not_excuse_a_late_down():
    trace = build_trace(
        "wait: 1s",
        "degrade: {from: a, to: b, bandwidth: 1, slice: 1, latency: 2s}",
        "publish: {node: b}",
        "wait: 3m",
    )
    assert not trace.violated
    trace.delay_record(trace.find_event("a", "feed:down"), 70)
    assert trace.violated == violated_on_a("down-is-said")


def test_recovery_timeout_scales_with_settings():
    timers = "heartbeat: 1.5, idleTimeout: 4.5, answerTimeout: 1, backoffMax: 3"
    trace = build_outage_trace(3, a=f"mesh: {{feed: {{{timers}}}}}", b=f"mesh: {{feed: {{{timers}}}}}")
    assert get_settling_time_s(trace.records) == pytest.approx(6)
    trace.delay_record(trace.find_event("a", "feed:down"), 0.6)
    assert trace.violated == violated_on_a("down-is-said")


def test_a_wrong_token_must_be_reported_as_401():
    trace = build_trace("proxy: {from: a, to: b, token: wrong}", "wait: 5s")
    trace.update_event(trace.find_event("a", "feed:down"), data={"peer": "b", "reason": "it refused"})
    assert trace.violated == violated_on_a("down-is-said")


def test_down_long_after_last_fault_violates_quiet_is_not_down():
    trace = build_outage_trace(3, then="wait: 5m")
    trace.add_event("a", 300, "feed:down", "peer b unreachable: silence")
    trace.add_event("a", 301, "feed:up", "peer b reachable again")
    assert trace.violated == violated_on_a("quiet-is-not-down")


def test_down_without_later_up_violates_recovers():
    trace = build_outage_trace(3)
    trace.remove_records(trace.find_event("a", "feed:up"))
    assert trace.violated == violated_on_a("recovers")


def test_catch_up_longer_than_one_minute_violates_recovers():
    trace = build_outage_trace(1, then="wait: 2m")
    trace.delay_record(trace.find_event("a", "event 2"), 61)
    assert trace.violated == violated_on_a("recovers")


def build_old_peer_trace():
    return build_trace("wait: 25m", "upgrade: {node: b}", "publish: b", b="version: agentx-0.54")


def test_status_event_about_old_peer_violates_old_peer_quiet():
    trace = build_old_peer_trace()
    trace.add_event("a", 100, "feed:down", "peer b unreachable: old")
    assert ("old-peer-quiet", "a") in trace.violated


@pytest.mark.parametrize("mutate", [MutatedTrace.remove_records, MutatedTrace.duplicate_record])
def test_an_old_peer_is_logged_exactly_once(mutate):
    trace = build_old_peer_trace()
    [line] = (
        index for index in trace.find_records(records.Logged) if "not followed" in trace.records[index].line
    )
    mutate(trace, line)
    assert trace.violated == violated_on_a("old-peer-quiet")


def test_old_peer_must_be_retried_every_ten_minutes():
    trace = build_old_peer_trace()
    second = trace.records[trace.find_records(records.Opened, path="/events")[1]].call
    trace.remove_records(
        *(index for index, record in enumerate(trace.records) if getattr(record, "call", None) == second)
    )
    assert "did not retry old peer b" in trace.get_violation_message("old-peer-quiet")


def test_settling_time_includes_retry_only_while_upgraded_peer_is_classified_as_old():
    def get_settling_duration_s(trace):
        return trace.get_time(trace.find_records(records.Settled)[0]) - trace.get_time(
            trace.find_records(records.Settling)[0]
        )

    assert get_settling_duration_s(build_old_peer_trace()) == pytest.approx(660)
    assert get_settling_duration_s(build_trace("wait: 1s", b="version: agentx-0.54")) == pytest.approx(60)


def test_unchecked_node_has_no_violations():
    trace = build_outage_trace(3)
    trace.duplicate_record(trace.find_event("a", "event 1"))
    trace.update_record(trace.find_records(records.Booted, node="a")[0], judged=False)
    assert (trace.check_result.checked_nodes, trace.violated) == (("b",), set())


def test_partially_recorded_bus_reports_skipped_checks():
    trace = build_outage_trace(6)
    trace.remove_records(trace.find_event("a", "feed:gap"))
    trace.update_record(trace.find_records(records.Booted, node="a")[0], witnessed=False)
    assert not trace.violated
    assert {"no-silent-loss", "recovers"} <= {
        skipped.guarantee for skipped in trace.check_result.skipped_checks
    }


def test_loss_is_detected_when_link_is_cut_right_after_first_contact():
    nodes = {"a": {"version": "agentx-0.55"}, "b": {"version": "agentx-0.55", "peers": []}}
    steps = [{"cut": {"from": "a", "to": "b", "mode": "reset"}}, {"publish": {"node": "b", "count": 300}}]
    result = simulate({"nodes": nodes, "judge": ["a"], "steps": [{"wait": "10ms"}, *steps, {"wait": 5}]})
    assert "no-silent-loss" in {violation.guarantee for violation in result.violations}


@pytest.mark.parametrize("stop", ["stop", "crash"])
def test_loss_is_detected_when_follower_exits_right_after_first_contact(stop):
    def get_violated_guarantees(version):
        nodes = {"a": {"version": version}, "b": {"version": "agentx-0.55", "peers": []}}
        steps = [{stop: "a"}, {"wait": 1}, {"publish": {"node": "b", "count": 150}}]
        return {
            violation.guarantee
            for violation in simulate({"nodes": nodes, "judge": ["a"], "steps": steps}).violations
        }

    assert "no-silent-loss" in get_violated_guarantees("agentx-0.55")
    assert not get_violated_guarantees("feedmesh")
