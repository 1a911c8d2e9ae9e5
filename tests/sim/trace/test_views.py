"""The views derived from a trace: ring contents, feeds and intervals."""

from feedmesh.sim.run import simulate
from feedmesh.sim.trace.views import TraceView, build_feeds, intervals


def build_resize_steps(size):
    return [{"configure": {"node": "b", "set": {"events": {"ringSize": size}}}}, {"wait": 5}]


def build_publish_steps(count):
    return [{"publish": {"node": "b", "count": count}}, {"wait": 5}]


def test_ring_model_matches_events_served_by_node():
    read = {"request": {"node": "b", "path": "/events/recent?origin=local"}}
    changes = (
        build_publish_steps(9),
        build_resize_steps(3),
        build_resize_steps(50),
        build_publish_steps(4),
        build_resize_steps(6),
        build_publish_steps(1),
    )
    steps = [step for change in changes for step in (*change, read, {"wait": 1})]
    view = TraceView(simulate({"nodes": {"a": {}, "b": {"events": {"ringSize": 5}}}, "steps": steps}).trace)
    b = view.machines["b"]
    reads = [call for call in view.calls.values() if call.opened.path == "/events/recent"]
    assert [len(call.parse_response_body()["events"]) for call in reads] == [5, 3, 3, 7, 6, 6]
    for call in reads:
        oldest = view.published[call.parse_response_body()["events"][0]["id"]].index
        assert (
            b.get_retained_from_index(b.boots[0], call.opened.t)
            == b.get_evicted_before_index(b.boots[0], call.opened.t)
            == oldest
        )


def test_feed_lists_attempts_status_events_and_lost_entries():
    steps = [{"cut": {"from": "a", "to": "b", "mode": "reset"}}, *build_publish_steps(7), {"heal": "all"}]
    nodes = {"a": {}, "b": {"events": {"ringSize": 5}, "peers": []}}
    [feed] = build_feeds(TraceView(simulate({"nodes": nodes, "steps": steps}).trace))
    assert (feed.follower.node, feed.peer.node) == ("a", "b")
    assert [attempt.stream_kind for attempt in feed.attempts if attempt.stream_kind] == ["feed", "feed"]
    assert [status_event.event.type for status_event in feed.status_events] == [
        "feed:down",
        "feed:up",
        "feed:gap",
    ]
    assert [own_entry.event.summary for own_entry in feed.lost_entries] == ["event 1", "event 2"]


def test_interval_merge_overlap_and_complement():
    merged = intervals.merge_intervals([(5, 6), (1, 2), (2, 3), (8, 20), (9, 10)])
    assert merged == [(1, 3), (5, 6), (8, 20)]
    assert intervals.find_free_intervals(merged, 2, 9) == [(3, 5), (6, 8)]
    assert [intervals.has_overlap(merged, *interval) for interval in ((3, 4), (3.5, 4.5), (0, 30))] == [
        True,
        False,
        True,
    ]


def test_feed_type_outside_mesh_kind_is_not_a_status_event():
    forged = {"publish": {"node": "a", "type": "feed:gap", "summary": "peer b had a gap"}}
    result = simulate({"nodes": ["a", "b"], "steps": [forged]})
    assert not any(feed.status_events for feed in build_feeds(TraceView(result.trace)))
    assert result.passed


def test_status_event_is_found_when_summary_collapses_spaces_in_peer_name():
    result = simulate({"nodes": {"a": {}, "b  c": {"peers": []}}, "steps": [{"stop": "b  c"}, {"wait": 70}]})
    [feed] = build_feeds(TraceView(result.trace))
    assert [status_event.event.type for status_event in feed.status_events] == [
        "feed:down",
        "feed:up",
        "feed:gap",
    ]
    assert result.passed
