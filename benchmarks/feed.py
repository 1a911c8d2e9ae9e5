"""Event throughput between real processes: to a follower, and during catch-up."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise
from pathlib import Path

import httpx
import msgspec

from benchmarks.harness import (
    FEEDMESH,
    PREVIOUS_RELEASE,
    Measurement,
    ServerProcess,
    extract_previous_release,
    measure_alternately,
    measure_min_seconds,
    run_node,
    run_server,
)
from benchmarks.jetstream import measure_mirror_rate
from benchmarks.load import (
    KeepAliveClient,
    publish_events,
    request_json,
    wait_until,
)
from benchmarks.stream_sockets import open_readers

# During a catch-up, a heartbeat is on time if it is less than one interval late.
_HEARTBEAT_S = 0.05


def collect_measurements() -> Iterator[Measurement]:
    yield from _measure_replication()
    with run_server("-m", "benchmarks.baseline_server") as baseline_server:
        read_rate = 200_000 / measure_min_seconds(
            lambda: _read_and_decode(f"{baseline_server.url}/frames/200")
        )
    for count, target_s in (100_000, None), (1_000_000, 4):
        seconds, heartbeat_delay_s = _measure_catch_up(count)
        yield Measurement(
            f"Catch-up of {count:,} events from disk",
            seconds,
            "s",
            target_s,
            count / read_rate,
            "streaming and decoding",
        )
        yield Measurement(
            "... the maximum heartbeat delay during it, on either node",
            1000 * heartbeat_delay_s,
            "ms",
            1000 * _HEARTBEAT_S,
        )
    yield Measurement(
        "One of 20 nodes in a full mesh to the 19 others", _measure_full_mesh(20, 20_000), "deliveries/s"
    )


def _measure_replication() -> Iterator[Measurement]:
    for count, attempt_count in (200_000, 3), (2_000_000, 1):
        rate, jetstream_rate = map(
            max,
            measure_alternately(
                attempt_count, partial(_measure_follower_rate, count), partial(measure_mirror_rate, count)
            ),
        )
        label = f"Node to follower, stored at both ends, {count:,} events"
        yield Measurement(
            label, rate, "events/s", 2 * jetstream_rate, jetstream_rate, "NATS JetStream", 45_000
        )
    count = 200_000
    with extract_previous_release() as source:
        rate, previous_rate = map(
            max,
            measure_alternately(
                3,
                partial(_measure_follower_rate, count, history=False),
                partial(_measure_follower_rate, count, source),
            ),
        )
    label = f"Node to follower with `history: false`, {count:,} events"
    target = max(300_000, 0.9 * previous_rate)
    yield Measurement(label, rate, "events/s", target, previous_rate, PREVIOUS_RELEASE, 45_000)


def _build_mesh_config(*peers: ServerProcess, **feed: object) -> dict[str, object]:
    return {"peers": [{"name": f"peer{n}", "url": peer.url} for n, peer in enumerate(peers)], "feed": feed}


def _wait_until_feeds_up(follower: ServerProcess) -> None:
    wait_until(lambda: all(peer["feed"]["state"] == "up" for peer in request_json(follower.url, "/mesh")))


def _wait_for_event(follower: ServerProcess, last_id: str) -> None:
    """Wait until `follower` has the event `last_id`. Raises `RuntimeError` if it reported a gap."""
    with closing(KeepAliveClient(follower.url)) as call:
        wait_until(lambda: last_id.encode() in call("/events/recent?limit=10"))
        gaps = [line for line in call("/metrics").splitlines() if line.startswith(b"feedmesh_gaps_total")]
    if any(float(line.split()[-1]) for line in gaps):
        raise RuntimeError("the follower reported a gap, so the measured rate is invalid")


def _measure_follower_rate(count: int, source: Path | None = None, *, history: bool = True) -> float:
    """Publish on two connections, so that two batches are in flight, as with JetStream."""
    events: dict[str, object] = {} if history else {"history": False}
    # With no history, only the ring keeps a follower that lags from missing events.
    ring = {} if history and not source else {"ringSize": count}
    with (
        run_node("a", FEEDMESH, source, events=events | ring) as a,
        run_node("b", FEEDMESH, source, events=events, mesh=_build_mesh_config(a)) as b,
        ThreadPoolExecutor(2) as pool,
    ):
        _wait_until_feeds_up(b)
        start_time = time.perf_counter()
        list(pool.map(publish_events, [a.url] * 2, [count // 2, count // 2 - 1000]))
        _wait_for_event(b, publish_events(a.url, 1000))
        return count / (time.perf_counter() - start_time)


def _measure_catch_up(count: int) -> tuple[float, float]:
    feed = {"heartbeat": _HEARTBEAT_S}
    with (
        run_node("a", mesh={"feed": feed}) as a,
        run_node("b", mesh={"feed": feed}) as b,
    ):
        last_id = publish_events(a.url, count)
        done = threading.Event()
        with ThreadPoolExecutor() as pool:
            idle_futures = [pool.submit(_measure_max_idle_s, server.url, done) for server in (a, b)]
            try:
                start_time = time.perf_counter()
                b.reload_config(mesh=_build_mesh_config(a, **feed))
                _wait_for_event(b, last_id)
                seconds = time.perf_counter() - start_time
            finally:
                done.set()
        return seconds, max(future.result() for future in idle_futures) - _HEARTBEAT_S


def _measure_max_idle_s(url: str, done: threading.Event) -> float:
    [reader] = open_readers(url, "/events?format=envelope&kind=none", 1)
    with reader:
        receive_times = [time.perf_counter()]
        while not done.is_set() and reader.recv(4096):
            receive_times.append(time.perf_counter())
    return max(later - earlier for earlier, later in pairwise(receive_times))


def _measure_full_mesh(size: int, count: int) -> float:
    with ExitStack() as stack:
        nodes = [stack.enter_context(run_node(f"n{n}", events={"ringSize": count})) for n in range(size)]
        for server in nodes:
            server.reload_config(mesh=_build_mesh_config(*(other for other in nodes if other is not server)))
        for server in nodes:
            _wait_until_feeds_up(server)
        start_time = time.perf_counter()
        last_id = publish_events(nodes[0].url, count)
        for server in nodes[1:]:
            _wait_for_event(server, last_id)
        return (size - 1) * count / (time.perf_counter() - start_time)


def _read_and_decode(url: str) -> None:
    rest = b""
    with httpx.stream("GET", url, trust_env=False) as response:
        for chunk in response.iter_raw():
            *frames, rest = (rest + chunk).split(b"\n\n")
            for frame in frames:
                msgspec.json.decode(frame.partition(b"data: ")[2])
