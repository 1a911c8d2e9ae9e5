"""The CLI client commands, run as processes: the duration of each, and their bulk throughput."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    FEEDMESH,
    PREVIOUS_RELEASE,
    Measurement,
    build_environment,
    extract_previous_release,
    measure_alternately,
    measure_min_seconds,
    run_node,
)

_LINE = b'{"kind": "status", "type": "status", "summary": "%b"}\n' % (b"x" * 60)
_BULK_EVENT_COUNT = 100_000


def collect_measurements() -> Iterator[Measurement]:
    sections = {"agents": {"echo": {"builtin": "echo"}}, "events": {"ringSize": _BULK_EVENT_COUNT}}
    with (
        extract_previous_release() as source,
        run_node("a", **sections) as a,
        run_node("a", FEEDMESH, source, **sections) as previous_a,
    ):

        def measure_both_ms(command: str, attempt_count: int, stdin: bytes = b"") -> Iterator[float]:
            """Return the duration for this version and for the previous release, each with its own node."""
            current = partial(_measure_command_ms, command, a.url, None, stdin)
            previous = partial(_measure_command_ms, command, previous_a.url, source, stdin)
            return map(min, measure_alternately(attempt_count, current, previous))

        ms, previous_ms = measure_both_ms("--help", 7)
        yield Measurement("`feedmesh --help`", ms, "ms", 100, previous_ms, PREVIOUS_RELEASE)
        for command in "publish status status hello", "events", "mesh list", "send echo hello":
            ms, previous_ms = measure_both_ms(command, 7)
            yield Measurement(f"`feedmesh {command}`", ms, "ms", previous_ms, previous_ms, PREVIOUS_RELEASE)
        for command, stdin in (
            ("publish -", _LINE * _BULK_EVENT_COUNT),
            ("events", b""),
            ("events --json", b""),
        ):
            ms, previous_ms = measure_both_ms(command, 1, stdin)
            label = f"`feedmesh {command}`, {_BULK_EVENT_COUNT:,} events"
            yield Measurement(label, ms, "ms", None, previous_ms, PREVIOUS_RELEASE)


def _measure_command_ms(command: str, url: str, source: Path | None, stdin: bytes) -> float:
    argv = [sys.executable, "-P", *FEEDMESH, *command.split()]
    environment = build_environment(source) | {"FEEDMESH_URL": url}
    run = partial(subprocess.run, argv, input=stdin, env=environment, capture_output=True, check=True)
    return 1000 * measure_min_seconds(run, attempt_count=1)
