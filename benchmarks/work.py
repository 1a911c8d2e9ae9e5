"""Tasks, workflow steps, signals, wakes and pulls on a real node, at several sizes to show scaling."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import Measurement, measure_min_seconds, run_node
from benchmarks.load import measure_request_rate, post_repeatedly, publish_events, request_json, wait_until

_AGENTS = {"echo": {"builtin": "echo"}, "cat": {"command": ["cat"]}}


def collect_measurements() -> Iterator[Measurement]:
    with (
        run_node("b", agents=_AGENTS) as b,
        run_node("a", mesh={"peers": [{"name": "b", "url": b.url}]}) as a,
    ):
        for label, url, path, body in (
            ("Tasks for `echo`", b.url, "/task", {"agent": "echo"}),
            ("Tasks for a command (`cat`)", b.url, "/task", {"agent": "cat"}),
            ("Tasks forwarded to a peer's `echo`", a.url, "/mesh/task", {"agent": "echo", "peer": "b"}),
        ):
            yield Measurement(
                f"{label}, 8 callers",
                measure_request_rate(url, path, body | {"message": "hi"}, connections=8),
                "tasks/s",
            )
    for steps in 200, 2000:
        yield Measurement(f"One run of {steps:,} steps, each committed", _measure_step_rate(steps), "steps/s")
    for runs in 500, 5000:
        yield Measurement(f"One signal that resumes {runs:,} runs", _measure_resume_rate(runs), "runs/s")
    for subscriptions in 0, 100, 1000:
        yield from _measure_wakes(subscriptions)
    for size in 1000, 100_000:
        with run_node(
            "a", events={"ringSize": size}, agents={"x": {"subscriptions": [{"kinds": ["status"]}]}}
        ) as a:
            publish_events(a.url, size)
            yield Measurement(
                f"Pulls of the newest 20, ring of {size:,}",
                measure_request_rate(a.url, "/agents/x/events"),
                "req/s",
            )
            path = "/agents/x/events?since=2001-01-01"
            yield Measurement(
                f"Pulls of the oldest 20, ring of {size:,}", measure_request_rate(a.url, path), "req/s"
            )


def _measure_step_rate(steps: int) -> float:
    with run_node("a", workflows={"w": {"steps": [{"emit": "tick"}] * steps}}) as a:
        start_time = time.perf_counter()
        request_json(a.url, "/workflows/w/runs", {})
        wait_until(lambda: request_json(a.url, "/events/recent?kind=run&type=completed")["events"])
        return steps / (time.perf_counter() - start_time)


def _measure_resume_rate(runs: int) -> float:
    with run_node("a", workflows={"w": {"steps": [{"waitFor": "go"}]}}) as a, ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda _: post_repeatedly(a.url, "/workflows/w/runs", {}, runs // 10), range(10)))
        start_time = time.perf_counter()
        resumed: int = request_json(a.url, "/api/workflows/signal/go", {})["resumed"]
        return resumed / (time.perf_counter() - start_time)


def _measure_wakes(count: int) -> Iterator[Measurement]:
    agents = {
        f"x{n}": {
            "builtin": "echo",
            "subscriptions": [{"kinds": ["announce", f"own{n}"], "delivery": "wake"}],
        }
        for n in range(count)
    }
    with run_node("a", agents=agents, events={"ringSize": 10_000}) as a:
        rate = 100_000 / measure_min_seconds(lambda: publish_events(a.url, 100_000))
        yield Measurement(f"Publishing with {count:,} wake subscriptions", rate, "events/s")
        if count:
            start_time = time.perf_counter()
            request_json(a.url, "/mesh/announce", {"text": "wake up"})
            path = "/events/recent?type=task:completed&since=2001-01-01&limit=1"
            wait_until(lambda: request_json(a.url, path).get("omitted") == count - 1)
            yield Measurement(
                f"One event that wakes {count:,} agents",
                count / (time.perf_counter() - start_time),
                "wakes/s",
            )
