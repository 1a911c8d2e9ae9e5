"""Runs scenarios in parallel. A run on a constant clock mostly sleeps, so many share one core."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from feedmesh.sim.checks import check_trace
from feedmesh.sim.result import Result
from feedmesh.sim.workers import open_pool

# With more, the runs' processes delay each other.
_JOBS_PER_CORE = 8
# Each job has a worker and several nodes, of up to 80 MB each.
_MAX_JOBS = 32


def get_default_job_count() -> int:
    return min(_MAX_JOBS, _JOBS_PER_CORE * (os.process_cpu_count() or 1))


def run_in_parallel(
    runs: Sequence[Callable[[], Result]], durations_s: Sequence[float], job_count: int
) -> Iterator[Result]:
    """Yield the results in the order of `runs`. Those with the longest `durations_s` start first."""
    with open_pool(min(job_count, len(runs)), "feedmesh.sim.real.run") as pool:
        indexes = sorted(range(len(runs)), key=lambda index: -durations_s[index])
        jobs = {index: pool.submit(_run_job, runs[index]) for index in indexes}
        for index in range(len(runs)):
            result = jobs.pop(index).result()
            yield replace(result, check_result=check_trace(result.trace))


def _run_job(run: Callable[[], Result]) -> Result:
    """Return the result without the views of its trace, which are faster to rebuild than to pickle."""
    result = run()
    return replace(result, check_result=check_trace(result.trace[:1]))
