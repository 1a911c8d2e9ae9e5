"""The feed between real nodes, through a fault-injecting relay. Fault numbers refer to AgentX's follower.

These nodes have no history, so that a restart or a burst loses events.
"""

import signal
import time

import pytest

from tests.processes.harness import SHORT_FEED_TIMEOUTS, TOKEN, NodeProcess, wait_until
from tests.processes.relay import Relay

B_RING_SIZE = 1000
LEGACY_STREAM_RESPONSE = (
    b'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\nevent: status\ndata: {"node":"b"}\n\n'
)


def build_response(status, body=b"", headers=b""):
    return b"HTTP/1.1 %d X\r\ncontent-length: %d\r\n%b\r\n%b" % (status, len(body), headers, body)


class Link:
    """Node `a` follows `b` through `relay`. Queries return only `a`'s events since `set_checkpoint`."""

    def __init__(self, a, b, relay):
        self.a, self.b, self.relay = a, b, relay
        self.since = {}

    def set_checkpoint(self):
        self.since = {"since": self.a.publish()[0]}

    def get_received_ids(self, node="b"):
        return [event["id"] for event in self.a.get_events(node=node, kind="status", **self.since)]

    def get_feed_event_types(self):
        events = self.a.get_events(type="feed:down,feed:up,feed:gap", origin="local", **self.since)
        return [event["type"] for event in events]

    def wait_for_convergence(self):
        """Publish a sentinel event on `b` and wait for it on `a`. All earlier events arrive before it."""
        self.a.wait_until_feed_state("b", "up")
        [last] = self.b.publish(kind="last")
        wait_until(lambda: last in [event["id"] for event in self.a.get_events(kind="last")])

    def cut(self):
        self.relay.cut()
        self.a.wait_until_feed_state("b", "down")

    def heal(self):
        self.relay.heal()
        self.wait_for_convergence()


def start_follower(parent, relay):
    mesh = {"peers": [{"name": "b", "url": relay.url}], "feed": SHORT_FEED_TIMEOUTS}
    return NodeProcess(parent, "a", events={"ringSize": 50_000, "history": False}, mesh=mesh)


@pytest.fixture(scope="module")
def shared_link(tmp_path_factory):
    parent = tmp_path_factory.mktemp("link")
    with (
        NodeProcess(
            parent,
            "b",
            events={"ringSize": B_RING_SIZE, "history": False},
            mesh={"feed": SHORT_FEED_TIMEOUTS},
        ) as b,
        Relay(b) as relay,
        start_follower(parent, relay) as a,
    ):
        yield Link(a, b, relay)


def reset_link(link, *, two_step=False):
    link.a.reload(mesh={"feed": {"enabled": False}})  # resets the previous test's backoff
    link.a.reload(mesh={"feed": SHORT_FEED_TIMEOUTS})
    if link.relay.hides_resume_support != two_step:
        link.cut()
        link.relay.hides_resume_support = two_step
    link.heal()
    link.set_checkpoint()
    return link


@pytest.fixture
def link(shared_link):
    return reset_link(shared_link)


@pytest.fixture(params=["resumable", "two steps"])
def either_link(shared_link, request):
    return reset_link(shared_link, two_step=request.param == "two steps")


@pytest.fixture
def two_step_link(shared_link):
    return reset_link(shared_link, two_step=True)


def test_fault_1_follower_catches_up_when_cut_before_first_event(tmp_path):
    with NodeProcess(tmp_path, "b") as b, Relay(b) as relay, start_follower(tmp_path, relay) as a:
        link = Link(a, b, relay)
        a.wait_until_feed_state("b", "up")
        link.cut()
        missed = b.publish(300)
        link.heal()
        assert (link.get_received_ids(), link.get_feed_event_types()) == (missed, ["feed:down", "feed:up"])


@pytest.mark.parametrize("count", [500, 990])
def test_fault_2_follower_catches_up_on_all_retained_events_without_gap(either_link, count):
    either_link.cut()
    missed = either_link.b.publish(count)
    either_link.heal()
    assert (either_link.get_received_ids(), either_link.get_feed_event_types()) == (
        missed,
        ["feed:down", "feed:up"],
    )


def test_ring_overflow_emits_one_gap_and_delivers_retained_events(either_link):
    either_link.cut()
    missed = either_link.b.publish(B_RING_SIZE + 1)
    either_link.heal()
    assert (either_link.get_received_ids(), either_link.get_feed_event_types()) == (
        missed[1:],
        ["feed:down", "feed:up", "feed:gap"],
    )


def test_fault_3_cursor_evicted_by_skipped_events_emits_no_gap(link):
    for _ in range(2):
        link.cut()
        link.b.publish(2 * B_RING_SIZE, kind="agent", type="task:step")
        link.heal()
    assert link.get_feed_event_types() == ["feed:down", "feed:up"] * 2
    assert not link.a.get_events(type="task:step")


def test_faults_3_and_9_peer_restarted_under_new_name_causes_one_gap_and_is_followed(link):
    for name in ("renamed", "b"):
        link.set_checkpoint()
        assert link.b.stop() == 0
        link.a.wait_until_feed_state("b", "down")
        link.b.configure(node={"name": name})
        link.b.start()
        link.a.wait_until_feed_state("b", "up")
        link.cut()  # before it has published anything
        link.heal()
        published = link.b.publish()
        link.wait_for_convergence()
        assert link.get_received_ids(name) == published
        assert link.get_feed_event_types() == ["feed:down", "feed:up", "feed:gap", "feed:down", "feed:up"]


def test_fault_4_frozen_link_emits_one_feed_down_and_one_feed_up(link):
    link.a.reload(mesh={"feed": SHORT_FEED_TIMEOUTS | {"idleTimeout": 0.5, "answerTimeout": 0.5}})
    link.relay.reset_connections()  # timers are read when a connection begins
    link.wait_for_convergence()
    link.set_checkpoint()
    link.relay.freeze()
    missed = link.b.publish(3)
    assert link.a.wait_until_feed_state("b", "down")["reason"] == "no answer within 500ms"
    link.a.reload(mesh={"feed": SHORT_FEED_TIMEOUTS})
    link.heal()
    assert (link.get_received_ids(), link.get_feed_event_types()) == (missed, ["feed:down", "feed:up"])


def test_fault_5_html_response_sets_feed_state_down_not_old(link):
    link.relay.intercept = lambda request: build_response(
        200, b"<h1>Log in</h1>", b"content-type: text/html\r\n"
    )
    link.relay.reset_connections()
    assert "not with an event stream" in link.a.wait_until_feed_state("b", "down")["reason"]
    link.heal()
    assert link.get_feed_event_types() == ["feed:down", "feed:up"]


def test_fault_6_streams_that_close_immediately_back_off_without_feed_events(link):
    link.a.reload(mesh={"feed": SHORT_FEED_TIMEOUTS | {"heartbeat": 60, "backoffMax": 60}})
    headers = b"content-type: text/event-stream\r\nx-agentx-feed: 1\r\nx-feedmesh-feed: 1\r\n"
    request_times = []

    def respond_and_close(request):
        if b"format=envelope" not in request:
            return None
        request_times.append(time.monotonic())
        cursor = request.partition(b"cursor=")[2].split()[0]
        return build_response(200, b": feed b\nid: %b\n\n" % cursor, headers)

    link.relay.intercept = respond_and_close
    link.relay.reset_connections()
    wait_until(lambda: len(request_times) >= 6)
    # Load can only increase this interval. Without exponential backoff it would be 0.1 s.
    assert request_times[5] - request_times[0] > 0.75 * 0.02 * (1 + 2 + 4 + 8 + 16)
    assert link.get_feed_event_types() == []


@pytest.mark.parametrize("status", [404, 500], ids=["fault 7", "fault 12"])
def test_a_catch_up_that_fails_loses_nothing_and_leaves_no_stream_open(two_step_link, status):
    link = two_step_link
    link.cut()
    missed = link.b.publish(5)
    link.relay.heal()
    link.relay.intercept = lambda request: build_response(status) if b"/events/recent" in request else None
    link.relay.requests.clear()
    wait_until(lambda: sum("/events/recent" in line for line in link.relay.requests) >= 4)
    link.heal()
    assert (link.get_received_ids(), link.get_feed_event_types()) == (missed, ["feed:down", "feed:up"])
    wait_until(lambda: "\nfeedmesh_readers 1.0\n" in link.b.request("GET", "/metrics").text)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_fault_8_restarted_follower_resumes_from_saved_position(link, signal_number):
    link.b.publish(50)
    link.wait_for_convergence()
    assert link.a.stop(signal_number) == 0
    missed = link.b.publish(300)
    link.a.start()
    link.since = {}
    link.wait_for_convergence()
    assert (link.get_received_ids(), link.get_feed_event_types()) == (missed, [])


def test_a_follower_that_was_killed_loses_nothing(link):
    link.a.kill()
    missed = link.b.publish(300)
    link.a.start()
    link.since = {}
    link.wait_for_convergence()
    assert (link.get_received_ids()[-300:], link.get_feed_event_types()) == (missed, [])


def test_fault_10_reenabling_feed_after_many_local_events_delivers_no_duplicates(link):
    before = link.b.publish(3)
    link.wait_for_convergence()
    for _ in range(2):
        link.a.publish(10_000, kind="other")
    link.a.reload(mesh={"feed": SHORT_FEED_TIMEOUTS | {"enabled": False}})
    assert link.a.get_feed_status("b")["state"] == "off"
    while_disabled = link.b.publish(3)
    link.a.reload(mesh={"feed": SHORT_FEED_TIMEOUTS})
    link.wait_for_convergence()
    assert (link.get_received_ids(), link.get_feed_event_types()) == (before + while_disabled, [])


def test_wrong_token_marks_feed_down_with_401_and_logs_each_state_change_once(link):
    log_offset = len(link.a.log)
    link.b.reload(auth={"trustLoopback": False})
    link.b.http.headers["authorization"] = f"Bearer {TOKEN}"
    peer = {"name": "b", "url": link.relay.url}
    link.a.reload(mesh={"peers": [peer | {"token": "wrong-secret"}]})
    assert "401" in link.a.wait_until_feed_state("b", "down")["reason"]
    link.a.reload(mesh={"peers": [peer]})
    link.wait_for_convergence()
    lines = [line.split(" ", 1)[1] for line in link.a.log[log_offset:].splitlines() if "peer b" in line]
    assert lines == ["peer b down: HTTP 401 (the peer does not accept our token)", "peer b up"]


def test_old_peer_is_skipped_without_feed_events_until_upgraded(link):
    link.a.reload(mesh={"feed": SHORT_FEED_TIMEOUTS | {"oldPeerRetry": 0.05}})
    link.relay.intercept = lambda request: LEGACY_STREAM_RESPONSE
    link.relay.reset_connections()
    link.a.wait_until_feed_state("b", "old")
    link.heal()
    assert (link.get_feed_event_types(), link.a.log.count("peer b not followed")) == ([], 1)
