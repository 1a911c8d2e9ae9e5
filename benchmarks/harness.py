"""Helpers for writing benchmarks.

A topic is a module in this package with `def collect_measurements() -> Iterator[Measurement]`. Where
possible, each measurement has a baseline from the same run: a minimal implementation of the same operation
on the underlying library. Machines differ and are noisy, so the ratio is more reliable than the value.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

from benchmarks.load import find_program, request_json

# The baseline of the measurements that must not regress.
PREVIOUS_RELEASE = "feedmesh 0.1.0"
_PREVIOUS_RELEASE_COMMIT = "1535945"

FEEDMESH = "-m", "feedmesh"

_REPOSITORY = Path(__file__).parents[1]


@dataclass(frozen=True, slots=True)
class Measurement:
    """One row of a benchmark table."""

    label: str
    value: float
    unit: str  # higher is better if it ends in `/s` or starts with `x`; otherwise lower is better
    target: float | None = None
    baseline: float | None = None  # in the same unit
    baseline_label: str = ""
    original: float | None = None  # the value for AgentX or agent-swarm, on the same kind of machine

    @property
    def misses_target(self) -> bool:
        if self.target is None:
            return False
        is_rate = self.unit.endswith("/s") or self.unit.startswith("x")
        return self.value < self.target if is_rate else self.value > self.target


def measure_min_seconds(operation: Callable[[], object], attempt_count: int = 3) -> float:
    """Return the shortest duration of `attempt_count` calls of `operation`. Noise only adds time."""

    def measure_once() -> float:
        start_time = time.perf_counter()
        operation()
        return time.perf_counter() - start_time

    return min(measure_once() for _ in range(attempt_count))


def measure_alternately(attempt_count: int, *operations: Callable[[], float]) -> list[tuple[float, ...]]:
    """Return each operation's results. They take turns, so that a slow interval affects all of them."""
    return list(zip(*([operation() for operation in operations] for _ in range(attempt_count)), strict=True))


@dataclass(frozen=True, slots=True)
class ServerProcess:
    """A server running in a subprocess."""

    url: str
    pid: int
    directory: Path | None = None

    def reload_config(self, **sections: Any) -> None:
        """Replace `sections` in the node's config file, and request a reload."""
        assert self.directory is not None
        file = self.directory / "feedmesh.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | sections))
        request_json(self.url, "/reload", {})


@contextmanager
def run_server(
    *argv: str, directory: Path | None = None, source: Path | None = None
) -> Iterator[ServerProcess]:
    """Run Python with `argv` until the block exits. The process must print `listening on URL`.

    Its standard error is shown only if the block fails.
    """
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [sys.executable, *argv],
            cwd=directory,
            env=build_environment(source),
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            assert process.stdout is not None
            yield ServerProcess(process.stdout.readline().split()[-1], process.pid, directory)
        except Exception as error:
            log.seek(0)
            error.add_note(f"The end of the server's log:\n{log.read()[-2000:].decode(errors='replace')}")
            raise
        finally:
            process.terminate()


@contextmanager
def run_node(
    name: str, program: tuple[str, ...] = FEEDMESH, source: Path | None = None, /, **sections: Any
) -> Iterator[ServerProcess]:
    """Run `feedmesh serve` on a free port, with `sections` in its config and a temporary data directory."""
    with tempfile.TemporaryDirectory() as directory:
        config = {"node": {"name": name, "bind": "127.0.0.1:0"}, **sections}
        Path(directory, "feedmesh.json").write_text(json.dumps(config))
        with run_server(*program, "serve", directory=Path(directory), source=source) as process:
            yield process


def build_environment(source: Path | None = None) -> dict[str, str]:
    """Return the environment of a process that imports feedmesh from `source`, or else from this checkout."""
    # Allow cached bytecode, as in an installed package.
    return os.environ | {"PYTHONPATH": str(source or _REPOSITORY), "PYTHONDONTWRITEBYTECODE": ""}


@contextmanager
def extract_previous_release() -> Iterator[Path]:
    """Yield a directory with the code of `PREVIOUS_RELEASE`, from the repository's history."""
    command = [find_program("git"), "archive", _PREVIOUS_RELEASE_COMMIT]
    with tempfile.TemporaryDirectory() as directory:
        with tarfile.open(fileobj=BytesIO(subprocess.check_output(command, cwd=_REPOSITORY))) as archive:
            archive.extractall(directory)
        yield Path(directory)
