"""`/events/recent` on rings of several sizes, over four keep-alive connections."""

from collections.abc import Iterator

from benchmarks.harness import Measurement, run_node, run_server
from benchmarks.load import measure_request_rate, publish_events, request_json

_BASELINE_LABEL = "a minimal quart-trio route"


def collect_measurements() -> Iterator[Measurement]:
    original: int | None
    with run_server("-m", "benchmarks.baseline_server") as baseline_server, run_node("a") as a:
        publish_events(a.url, 2000)
        for label, path, baseline_path, original in (
            ("Whole ring of 1,000", "/events/recent", "/full-ring", 880),
            ("`since` 10 from the newest, ring of 1,000", _build_since_path(a.url), "/small", 8500),
        ):
            rate = measure_request_rate(a.url, path)
            baseline = measure_request_rate(baseline_server.url, baseline_path)
            yield Measurement(label, rate, "req/s", 0.85 * baseline, baseline, _BASELINE_LABEL, original)
    for size in 100_000, 1_000_000:
        with run_node("a", events={"ringSize": size}) as a:
            publish_events(a.url, size // 10)
            request_json(
                a.url, "/events/publish", {"kind": "rare", "type": "t", "summary": "", "rootId": "r"}
            )
            publish_events(a.url, size - 1000)
            for label, path, original in (
                ("`since` 10 from the newest", _build_since_path(a.url), 127),
                (
                    "`since` a timestamp before all events, `limit=10`",
                    "/events/recent?since=2001-01-01&limit=10",
                    None,
                ),
                (
                    "`kind` and `origin` that match one old event",
                    "/events/recent?kind=rare&origin=local",
                    None,
                ),
                ("`root` that matches one old event", "/events/recent?root=r", None),
            ):
                rate = measure_request_rate(a.url, path)
                yield Measurement(
                    f"{label}, ring of {size:,}",
                    rate,
                    "req/s",
                    800,
                    original=original if size == 100_000 else None,
                )
            if size == 100_000:
                rate = measure_request_rate(a.url, "/events/recent", connections=1)
                yield Measurement("Whole ring of 100,000", rate, "req/s", original=6)


def _build_since_path(url: str) -> str:
    return f"/events/recent?since={request_json(url, '/events/recent?limit=11')['events'][0]['id']}"
