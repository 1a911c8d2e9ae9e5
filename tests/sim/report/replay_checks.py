"""Checks that a replay agrees with itself, with `--json`, with the checkers and with the real followers."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import pairwise
from operator import itemgetter
from types import SimpleNamespace
from unittest import mock

import pytest
import trio

from feedmesh.actors.mesh.follower import Follower
from feedmesh.sim.report.html.replay_data import build_replay_data
from feedmesh.sim.report.summary import build_summary_json
from feedmesh.sim.run import simulate

# A link state that lasts this long is compared in its middle. At its edges, the wire and the node differ.
MIN_STATE_S = 0.5


def run_example(scenario):
    """Simulate `scenario`, and record each link state that a feedmesh follower reports."""
    reported_states = defaultdict(list)
    report_link_state = Follower._report_link_state

    def record_link_state(follower, state, reason):
        link = follower._context.settings().node.name, follower.peer
        states = reported_states[link]
        # A reload of a token restarts the follower. The trace has no tokens, so there the link stays down.
        is_restart = [it[1] for it in states[-2:]] == ["down", "off"] and states[-1][0] == trio.current_time()
        states.append((trio.current_time(), "down" if is_restart and state == "connecting" else state))
        report_link_state(follower, state, reason)

    with mock.patch.object(Follower, "_report_link_state", record_link_state):
        result = simulate(scenario)
    data = build_replay_data(result)
    nodes = {node.name: node for node in data.nodes}
    return SimpleNamespace(result=result, data=data, nodes=nodes, reported_states=reported_states)


def get_value_at(changes, t, default):
    count = bisect_right(changes, t, key=itemgetter(0))
    return changes[count - 1][1] if count else default


def get_lost_positions(feed, losses=None):
    skipped = {position for first, end in feed.skipped_ranges for position in range(first, end)}
    losses = feed.losses if losses is None else losses
    return {position for loss in losses for position in range(loss.first, loss.last + 1)} - skipped


def check_loss_counts(run):
    in_findings, in_json = Counter(), Counter()
    for finding in run.data.loss_findings:
        assert finding.title.startswith(f"{finding.count:,} event")
        in_findings.update({(follower, finding.peer): finding.count for follower in finding.followers})
    for loss in build_summary_json(run.result)["lostEvents"]:
        in_json[loss["follower"], loss["peer"]] += loss["count"]
    lost_by_peer = defaultdict(set)
    for feed in run.data.feeds:
        link, lost = (feed.follower, feed.peer), get_lost_positions(feed)
        on_lanes = sum(loss.count for loss in feed.losses)
        on_ring = get_value_at(feed.lost_counts, run.data.end, 0)
        assert in_findings[link] == in_json[link] == on_lanes == on_ring == len(lost)
        lost_by_peer[feed.peer] |= lost
    for node in run.data.nodes:
        assert [it.first for it in node.bursts] == [0, *(it.last + 1 for it in node.bursts)][:-1]
        for burst in node.bursts:
            assert burst.lost_count == len(lost_by_peer[node.name] & {*range(burst.first, burst.last + 1)})
    feeds = {(feed.follower, feed.peer): feed for feed in run.data.feeds}
    for finding in run.data.loss_findings:
        for feed in (feeds[follower, finding.peer] for follower in finding.followers):
            assert finding.position in get_lost_positions(feed)
            assert get_value_at(feed.lost_counts, finding.t, 0) >= finding.count


def check_events_against_buses(run):
    for feed in run.data.feeds:
        ids = [event.id for event in run.nodes[feed.peer].events]
        published = set(ids)
        on_bus = [event.id for event in run.result.events(feed.follower) if event.id in published]
        assert [event_id for it in feed.arrivals for event_id in ids[it.first : it.end]] == on_bus
        assert sum(delivery.count for delivery in feed.deliveries) == len(on_bus)
        repeat_count = sum(it.count for it in feed.deliveries if it.timing == "duplicate")
        assert repeat_count == len(on_bus) - len(set(on_bus))
        assert {ids[position] for position in get_lost_positions(feed)}.isdisjoint(on_bus)


def check_violations(run):
    problems = {problem.title: problem for problem in run.data.problems}
    positions = {event.id: index for node in run.data.nodes for index, event in enumerate(node.events)}
    for violation in run.result.violations:
        problem = problems[f"{violation.node} violates {violation.guarantee}"]
        assert problem.t == pytest.approx(violation.t, abs=0.001)
        assert [it.t for it in problem.evidence] == pytest.approx(
            [it.t for it in violation.evidence], abs=0.001
        )
        feeds = [feed for feed in run.data.feeds if feed.follower == violation.node]
        if violation.guarantee in ("no-silent-loss", "full-catch-up"):
            [feed] = (feed for feed in feeds if problem.event in run.nodes[feed.peer].events)
            losses = [it for it in feed.losses if it.is_unreported or violation.guarantee == "full-catch-up"]
            assert positions[problem.event.id] in get_lost_positions(feed, losses)
            more = re.search(r" and (\d+) more never arrived", violation.message)
            assert sum(loss.count for loss in losses) >= 1 + int(more[1] if more else 0)
        elif timing := {"once": "duplicate", "in-order": "reordered"}.get(violation.guarantee):
            assert any((it.t, it.timing) == (problem.t, timing) for feed in feeds for it in feed.arrivals)
    machines = run.result.check_result.context.view.machines
    for feed in run.data.feeds:
        if all(boot.booted.judged for boot in machines[feed.follower].boots):
            is_silent = any(loss.is_unreported for loss in feed.losses)
            assert not is_silent or f"{feed.follower} violates no-silent-loss" in problems


def check_rings(run):
    for name, machine in run.result.check_result.context.view.machines.items():
        for boot in machine.boots:
            t = min(boot.end, run.data.end) - 0.001
            ring_start = get_value_at(run.nodes[name].ring_starts, t, 0)
            for entry in (it for it in machine.own_entries if it.boot is boot and it.t < t):
                if entry.index >= machine.get_ring_start_index(boot, t):
                    assert entry.position >= ring_start
                # The checkers cannot order a reload among the events of the same instant.
                elif len(boot.periods) == 1 and entry.index < machine.get_evicted_before_index(boot, t):
                    assert entry.position < ring_start


def check_link_states(run):
    machines = run.result.check_result.context.view.machines
    boots = [boot for machine in machines.values() for boot in machine.boots]
    if any(period.settings.node.name != boot.node for boot in boots for period in boot.periods):
        return  # `reported_states` identifies a follower by its node name.
    for feed in run.data.feeds:
        machine, reported = machines[feed.follower], run.reported_states[feed.follower, feed.peer]
        times = sorted({run.data.end, *(change[0] for change in (*reported, *feed.states))})
        for t in ((start + end) / 2 for start, end in pairwise(times) if end - start >= MIN_STATE_S):
            boot = machine.get_boot_at(t)
            expected = get_value_at([it for it in reported if it[0] >= boot.booted.t], t, None)
            is_paused = any(start <= t < end for start, end in machine.storage.pauses)
            if expected and boot.version == "feedmesh" and t < min(boot.end, run.data.end) and not is_paused:
                assert get_value_at(feed.states, t, None) == expected, (feed.follower, feed.peer, t)


CHECKS = [check_loss_counts, check_events_against_buses, check_violations, check_rings, check_link_states]
