"""The audit log over HTTP, with agent-swarm's data mix: filling it to a million rows, then reading it."""

import random
import sqlite3
import statistics
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import count, islice
from typing import Any

import msgspec

from benchmarks.harness import Measurement, run_node
from benchmarks.load import KeepAliveClient, build_drafts

API_KEY = "key-for-benchmarks"
BATCH_SIZE = 500
AGENT_COUNT = 50
EVENTS_PER_TASK = 100

# 60% are of category `tool`, and half of those are `tool.start`.
EVENT_NAMES = ["tool.start", "tool.end"] * 6 + [
    *("skill.invoke", "skill.complete", "session.start", "session.cost"),
    *("api.request", "task.poll", "task.assign", "workflow.step.end"),
]


def _make_id(kind: str, number: int) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind} {number}"))


AGENT_IDS = [_make_id("agent", number) for number in range(AGENT_COUNT)]


def generate_batches() -> Iterator[list[dict[str, Any]]]:
    """Yield batches of events. Each has a random agent and source, the worst case for the indexes."""
    rng = random.Random(1)
    pool = [
        {
            "category": name.partition(".")[0],
            "event": name,
            "status": "error" if rng.random() < 0.02 else "ok",
            "source": rng.choice(["worker", "worker", "hook", "api"]),
            "agentId": rng.choice(AGENT_IDS),
            "durationMs": rng.randrange(5000),
            "data": {"toolName": "Read", "filePath": f"src/module_{rng.randrange(1000)}.py"},
        }
        for name in rng.choices(EVENT_NAMES, k=20_000)
    ]
    for first_task in count(0, BATCH_SIZE // EVENTS_PER_TASK):
        events = []
        for task in range(first_task, first_task + BATCH_SIZE // EVENTS_PER_TASK):
            ids = {"taskId": _make_id("task", task), "sessionId": _make_id("session", task // 10)}
            events += [event | ids for event in rng.choices(pool, k=EVENTS_PER_TASK)]
        yield events


def generate_bodies() -> Iterator[bytes]:
    return (msgspec.json.encode({"events": events}) for events in generate_batches())


class AuditClient(KeepAliveClient):
    """A client with the audit API key, and methods that time its requests."""

    def __init__(self, url: str) -> None:
        super().__init__(url, API_KEY)
        self.url = url

    def measure_request_s(self, path: str, body: bytes | None = None) -> float:
        start_time = time.perf_counter()
        self(path, body)
        return time.perf_counter() - start_time

    def measure_median_ms(self, path: str, attempt_count: int = 15) -> float:
        return statistics.median(self.measure_request_s(path) for _ in range(attempt_count)) * 1000

    def measure_write_rate(self, source: Iterator[bytes], events: int) -> float:
        """Return events per second for sequential batches, excluding the time to generate the bodies."""
        return events / sum(
            self.measure_request_s("/api/events/batch", b) for b in islice(source, events // BATCH_SIZE)
        )

    def measure_concurrent_write_rate(self, source: Iterator[bytes], events: int) -> float:
        """Return events per second on four new connections. Bodies are generated during the sends."""
        bodies, lock = islice(source, events // BATCH_SIZE), threading.Lock()

        def get_next_body() -> bytes | None:
            with lock:
                return next(bodies, None)

        def send_batches(_: int) -> None:
            with closing(AuditClient(self.url)) as client:
                for body in iter(get_next_body, None):
                    client("/api/events/batch", body)

        start_time = time.perf_counter()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(send_batches, range(4)))
        return events / (time.perf_counter() - start_time)


def _fetch_json(url: str, path: str) -> Any:
    with closing(AuditClient(url)) as client:
        return msgspec.json.decode(client(path))


def fill_audit_log(url: str, write: Callable[[int], float], events: int) -> tuple[float, str, str]:
    """Write `events` events. Return the rate, and the timestamps at 50% and 99% of them."""
    seconds, times = 0.0, []
    for part in events // 2, events * 49 // 100, events // 100:
        seconds += part / write(part)
        times.append(_fetch_json(url, "/api/events?limit=1")["events"][0]["createdAt"])
    time.sleep(1)  # wait for the last events to be indexed
    counts = _fetch_json(url, "/api/events/counts")["counts"]
    assert sum(entry["count"] for entry in counts if entry["event"] in EVENT_NAMES) == events
    return events / seconds, times[0], times[1]


def measure_reads(
    client: AuditClient, midpoint_time: str, p99_time: str, size: str, *, with_targets: bool
) -> Iterator[Measurement]:
    """Time list and count queries. `with_targets` adds the million-row targets and agent-swarm's times."""
    agent, task, session = (
        f"agentId={AGENT_IDS[7]}",
        f"taskId={_make_id('task', 1234)}",
        f"sessionId={_make_id('session', 123)}",
    )
    middle = _fetch_json(client.url, f"/api/events?limit=1&until={midpoint_time}")["events"][0]["id"]
    lists = {
        "unfiltered": ("", 1),
        "by task": (task, 2),
        "by agent": (agent, 47),
        "by status": ("status=error", 47),
        "by event": ("event=tool.start", 549),
        "by category": ("category=tool", 969),
        "by session": (session, None),
        "by agent and status": (f"{agent}&status=error", None),
        "by agent and session": (f"{agent}&{session}", None),
        "by category and source": ("category=tool&source=hook", None),
        "by category, until half way": (f"category=tool&until={midpoint_time}", None),
        "by source, before the middle event": (f"source=worker&before={middle}", None),
        "by category, 1,000 events": ("category=tool&limit=1000", None),
        "no match: status": ("status=skipped", None),
        "no match: agent": ("agentId=nobody", None),
        "no match: `dataField`": ("dataField=nothing", None),
        "no match: category and event": ("category=tool&event=skill.invoke", None),
        "no match: agent and source": (f"{agent}&source=cli", None),
        "no match: task and time": (f"{task}&since={p99_time}", None),
    }
    counts = {
        "by agent": (agent, 25),
        "all": ("", 55),
        "by category": ("category=tool", 296),
        "since the newest 1%": (f"since={p99_time}", 429),
        "between two times": (f"since={midpoint_time}&until={p99_time}", None),
        "by session": (session, None),
        "by agent and source, since half way": (f"{agent}&source=worker&since={midpoint_time}", None),
        "by agent and task": (f"{agent}&{task}", None),
        "no match: agent and source": (f"{agent}&source=cli", None),
    }
    baseline_ms = client.measure_median_ms("/health")
    for verb, path, target, queries in (
        ("List", "/api/events", 10, lists),
        ("Count", "/api/events/counts", 25, counts),
    ):
        for name, (query, original) in queries.items():
            ms = client.measure_median_ms(f"{path}?{query}")
            comparison = (
                (target, baseline_ms, "`/health`", original)
                if with_targets
                else (None, baseline_ms, "`/health`", None)
            )
            yield Measurement(f"{verb} at {size}: {name}", ms, "ms", *comparison)

    counted = _fetch_json(client.url, f"/api/events/counts?{task}")["counts"]
    assert sum(entry["count"] for entry in counted) == EVENTS_PER_TASK


def _measure_baseline_sqlite(events: int) -> float:
    """Return events per second inserted into a table with no index, with each batch flushed to disk."""
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(sqlite3.connect(f"{directory}/bare.db")) as database,
    ):
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (json)")
        seconds = 0.0
        for batch in islice(generate_batches(), events // BATCH_SIZE):
            rows = [(msgspec.json.encode(event),) for event in batch]
            start_time = time.perf_counter()
            with database:
                database.executemany("INSERT INTO t VALUES (?)", rows)
            seconds += time.perf_counter() - start_time
    return events / seconds


@contextmanager
def _run_background_load(
    url: str, connections: int, operation: Callable[[AuditClient], object]
) -> Iterator[list[int]]:
    """Repeat `operation` on `connections` connections until the block exits. Yields the round counts."""
    done, rounds = threading.Event(), [0] * connections

    def repeat_operation(number: int) -> None:
        with closing(AuditClient(url)) as client:
            while not done.is_set():
                operation(client)
                rounds[number] += 1

    with ThreadPoolExecutor(connections) as pool:
        running = [pool.submit(repeat_operation, number) for number in range(connections)]
        try:
            yield rounds
        finally:
            done.set()
    for future in running:
        future.result()


def _measure_under_load(client: AuditClient, source: Iterator[bytes]) -> Iterator[Measurement]:
    events = 30_000
    baseline_rate = client.measure_write_rate(source, events)

    rate = client.measure_concurrent_write_rate(source, 4 * events)
    client.close()  # The node may have closed this idle connection. The next request reconnects.
    yield Measurement("Batches, four connections", rate, "events/s", None, baseline_rate, "one connection")

    with _run_background_load(client.url, 1, lambda other: other("/api/events?limit=1000&category=tool")):
        rate = client.measure_write_rate(source, events)
    yield Measurement(
        "Batches, with a concurrent reader (limit=1000)",
        rate,
        "events/s",
        None,
        baseline_rate,
        "no other load",
    )

    with _run_background_load(client.url, 1, lambda other: other.measure_write_rate(source, BATCH_SIZE)):
        for verb, path in ("List", "/api/events?status=skipped"), ("Count", "/api/events/counts"):
            yield Measurement(
                f"{verb} while batches are written", client.measure_median_ms(path, attempt_count=99), "ms"
            )

    for size in 1000, 10_000:
        publish_batch = partial(
            AuditClient.__call__,
            path="/events/publish",
            body=msgspec.json.encode({"events": build_drafts(size)}),
        )
        with (
            run_node("follower", mesh={"peers": [{"name": "a", "url": client.url}]}),
            _run_background_load(client.url, 2, publish_batch) as rounds,
        ):
            start_time = time.perf_counter()
            rate = client.measure_write_rate(source, events)
            feed_rate = sum(rounds) * size / (time.perf_counter() - start_time)
        label = f"Batches, while two callers saturate a followed feed, {size:,} events per request"
        yield Measurement(label, rate, "events/s", baseline_rate / 3, baseline_rate, "no other load")
        yield Measurement("Published to that feed concurrently", feed_rate, "events/s")


def collect_measurements() -> Iterator[Measurement]:
    source = generate_bodies()
    baseline = _measure_baseline_sqlite(100_000)
    with run_node("a", audit={"apiKey": API_KEY}) as server, closing(AuditClient(server.url)) as client:
        rate, midpoint_time, p99_time = fill_audit_log(
            client.url, partial(client.measure_write_rate, source), 1_000_000
        )
        label = "Batches of 500 to a million rows, one connection"
        yield Measurement(label, rate, "events/s", 57_700, baseline, "sqlite3 in process, no index", 13_600)
        yield from measure_reads(client, midpoint_time, p99_time, "a million rows", with_targets=True)
        yield from _measure_under_load(client, source)
