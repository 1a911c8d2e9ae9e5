"""The wire format and timeouts of the AgentX models, which scenarios/agentx does not cover."""

import sys

import pytest

from feedmesh.sim.trace import records
from tests.sim.scenario_helpers import get_records, run_passing


def get_response(result, source):
    [call] = [record.call for record in get_records(result, records.Opened) if record.source == source]
    [response_sent] = [record for record in get_records(result, records.Answered) if record.call == call]
    return response_sent.headers, b"".join(
        r.data for r in get_records(result, records.Wrote) if r.call == call
    )


def test_055_feed_has_agentx_header_and_no_cursor():
    result = run_passing("""
        nodes: {a: {version: agentx-0.55}}
        steps:
          - publish: a
          - request: {node: a, from: outside, token: mesh, path: "/events?format=envelope&cursor=start"}
    """)
    headers, body = get_response(result, "outside")
    assert (headers["x-agentx-feed"], "x-feedmesh-feed" in headers, body) == ("1", False, b": feed a\n\n")


@pytest.mark.parametrize(("version", "recent"), [("agentx-0.50", 404), ("agentx-0.54", 200)])
def test_older_versions_serve_legacy_stream_without_token_and_follow_no_peer(version, recent):
    result = run_passing(f"""
        nodes: {{a: {{version: {version}}}, b: }}
        steps:
          - request: {{node: a, from: outside, path: "/events?format=envelope", answer: "event: status"}}
          - request: {{node: a, path: /events/recent, status: {recent}}}
          - publish: b
          - expect: {{node: a, from: b, count: 0, for: 1m}}
    """)
    assert "x-agentx-feed" not in get_response(result, "outside")[0]


def test_model_has_no_feedmesh_extensions():
    run_passing("""
        nodes: {a: {version: agentx-0.55, events: {ringSize: 5}}, b: }
        steps:
          - request: {node: a, path: /metrics, status: 404}
          - request: {node: a, path: /api/events, token: apiKey, status: 404}
          - request: {node: a, path: /mesh, answer: [{peer: b, feed: null}]}
          - request: {node: a, from: b, path: /events/recent, status: 401}
          - publish: {node: a, as: own}
          - publish: {node: b, count: 5}
          - wait: 1s
          - request: {node: a, path: "/events/recent?origin=local&since={own}", answer: {events: [], gap: true}}
          - configure: {node: a, set: {peers: []}}
          - expect: {node: a, type: removed, count: 0}
          - expect: {node: a, from: a, kind: audit, count: 0}
    """)


def test_050_neither_sends_nor_keeps_a_root():
    result = run_passing("""
        nodes: {a: {version: agentx-0.50, agents: {local: }}, b: {agents: {coder: }}}
        steps: [send: {node: a, peer: b, agent: coder}, send: {node: a, agent: local}]
    """)
    [forward] = [
        record
        for record in get_records(result, records.Opened)
        if record.source != record.target and record.path == "/task"
    ]
    assert b"rootId" not in forward.body
    assert all(event.root_id == event.id and not event.parent_id for event in result.events("a"))


def test_agentx_puts_an_errors_text_into_the_summary():
    run_passing("""
        nodes: {a: {version: agentx-0.55, agents: {coder: {fails: true}}}}
        judge: [a]
        violates: [nothing-private]
        steps: [send: {node: a, agent: coder}]
    """)


def test_055_reports_a_frozen_peer_after_301_to_346_seconds():
    run_passing("""
        nodes: {a: {version: agentx-0.55}, b: {peers: []}}
        steps:
          - cut: {from: a, to: b}
          - expect: {node: a, type: "feed:down", count: 0, for: 301s}
          - expect: {node: a, type: "feed:down", count: 1, within: 45s}
    """)


def test_055_backs_off_from_1_to_60_seconds():
    result = run_passing("""
        nodes: {a: {version: agentx-0.55}, b: {peers: []}}
        steps: [proxy: {from: a, to: b, status: 502, path: /events}, wait: 190s]
    """)
    times = [record.t for record in get_records(result, records.Opened) if record.path == "/events"][1:9]
    assert [round(later - earlier) for earlier, later in zip([1, *times], times, strict=False)] == [
        *(1, 2, 4, 8, 16, 32, 60, 60)
    ]


def test_055_does_not_follow_a_peer_whose_probe_fails():
    run_passing("""
        nodes: {a: {version: agentx-0.55}, b: {peers: []}}
        steps:
          - proxy: {from: a, to: b, status: 500, path: /.well-known/agent-card.json}
          - restart: a
          - publish: b
          - expect: {node: a, kind: status, count: 0, for: 2m}
          - heal: all
          - expect: {node: a, kind: status, count: 1, within: 61s}
    """)


def test_055_emits_gap_at_500_missed_events_and_not_at_499():
    for missed, gaps in ((499, 0), (500, 1)):
        run_passing(f"""
            nodes: {{a: {{version: agentx-0.55}}, b: {{version: agentx-0.55, peers: []}}}}
            steps:
              - publish: b
              - wait: 1s
              - cut: {{from: a, to: b, mode: reset}}
              - publish: {{node: b, count: {missed}}}
              - heal: all
              - expect: {{node: a, kind: status, count: {missed + 1}, within: 10s}}
              - expect: {{node: a, type: "feed:gap", count: {gaps}}}
        """)


def test_mesh_of_models_calls_no_function_of_the_feed_core():
    called = set()

    def record_call(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("feedmesh.actors.feed."):
            called.add(frame.f_code.co_qualname)

    sys.setprofile(record_call)
    try:
        result = run_passing("""
            nodes: {a: {version: agentx-0.55}, b: {version: agentx-0.55}}
            steps: [{publish: a}, {restart: b}, {publish: a}]
        """)
    finally:
        sys.setprofile(None)
    assert result.events("b", from_="a")
    assert called == set()
