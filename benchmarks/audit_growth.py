"""The audit log's writes and reads at ten million rows. It needs about 7 GB in the temporary directory."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from benchmarks.audit import API_KEY, AuditClient, fill_audit_log, generate_bodies, measure_reads
from benchmarks.harness import Measurement, run_node

SLOW = True

MILLION = 1_000_000


def collect_measurements() -> Iterator[Measurement]:
    source = generate_bodies()
    with run_node("a", audit={"apiKey": API_KEY}) as server, closing(AuditClient(server.url)) as client:
        rate, midpoint_time, p99_time = fill_audit_log(
            server.url, partial(client.measure_concurrent_write_rate, source), 10 * MILLION
        )
        yield Measurement("Batches of 500 to ten million rows, four connections", rate, "events/s")
        yield from measure_reads(client, midpoint_time, p99_time, "ten million rows", with_targets=False)
        yield Measurement(
            "Batches of 500 at that size, one connection",
            client.measure_write_rate(source, MILLION // 4),
            "events/s",
        )
