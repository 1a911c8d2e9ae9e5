"""Small requests under `wrk`, on eight connections: what the clients of AgentX and agent-swarm send."""

from collections.abc import Iterator
from functools import partial

from benchmarks.audit import API_KEY, generate_batches
from benchmarks.harness import Measurement, measure_alternately, run_node, run_server
from benchmarks.load import measure_request_rate, publish_events

_BASELINE_LABEL = "a bare trio and h11 loop"


def collect_measurements() -> Iterator[Measurement]:
    measure_rate = partial(measure_request_rate, connections=8)
    with (
        run_server("-m", "benchmarks.h11_server") as h11_server,
        run_node("a", audit={"apiKey": API_KEY}) as a,
    ):
        publish_events(a.url, 1000)
        rates = measure_alternately(
            4,
            partial(measure_rate, h11_server.url, "/"),
            partial(measure_rate, a.url, "/health"),
            partial(measure_rate, a.url, "/events/recent?limit=1"),
            partial(measure_rate, a.url, "/mesh/announce", {"text": "hi"}),
            partial(measure_rate, a.url, "/api/events", next(generate_batches())[0], token=API_KEY),
        )
    baseline, health_rate, recent_rate, announce_rate, audit_rate = map(max, rates)
    for label, rate, target, original in (
        ("`GET /health`", health_rate, 0.45 * baseline, None),
        ("`GET /events/recent?limit=1`", recent_rate, 0.45 * baseline, None),
        ("Single announcements", announce_rate, 3000, 12_900),
        ("Single audit writes", audit_rate, 3000, 2090),
    ):
        yield Measurement(label, rate, "req/s", target, baseline, _BASELINE_LABEL, original)
