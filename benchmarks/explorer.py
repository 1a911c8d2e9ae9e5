"""The model checker: the size and the cost of its default search."""

import resource
import subprocess
import sys
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import msgspec

from benchmarks.harness import Measurement

SLOW = True


def collect_measurements() -> Iterator[Measurement]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "feedmesh", "sim", "explore", "--json", "--out", directory]
        report = msgspec.json.decode(subprocess.run(command, capture_output=True, check=True).stdout)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    yield Measurement(f"`sim explore`, {report['stateCount']:,} states: CPU time", cpu_s, "s", 60)
