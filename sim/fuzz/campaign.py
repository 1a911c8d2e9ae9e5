"""Runs many examples in parallel, and shrinks the first failure of each guarantee."""

import multiprocessing
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, Protocol

from hypothesis.configuration import set_hypothesis_home_dir

from feedmesh.sim.fuzz.corpus import Corpus, CoveragePairs, get_coverage_pairs, load_example
from feedmesh.sim.fuzz.coverage import get_reached_coverage_points
from feedmesh.sim.fuzz.parallel_shrink import shrink_in_parallel
from feedmesh.sim.fuzz.search import (
    draw_examples,
    get_error_keys,
    get_violated_guarantees,
    is_failure_reproduced,
    shrink_failure,
)
from feedmesh.sim.fuzz.target import FuzzTarget
from feedmesh.sim.reproducibility import check_reproducibility
from feedmesh.sim.scenario import Scenario, ScenarioError
from feedmesh.sim.workers import open_pool, terminate_with_parent

# The number of examples per worker job: about one second of work.
BATCH_SIZE = 24
# Shrinking may continue this long after the campaign's deadline.
SHRINK_GRACE_S = 3.0
# For a port, each round of shrinking takes about five seconds.
_PORT_SHRINK_GRACE_S = 120.0
_POLL_INTERVAL_S = 0.1


class StopFlag(Protocol):
    """The methods that `threading.Event` and `multiprocessing.Event` have in common and that a campaign uses."""

    def set(self) -> None: ...

    def is_set(self) -> bool: ...


@dataclass(frozen=True, slots=True)
class CampaignConfig:
    seed: int
    target: FuzzTarget = field(default_factory=FuzzTarget)
    time_s: float | None = None
    examples: int | None = None
    jobs: int = 1
    only: Collection[str] = ()  # report only these guarantees, and stop once all are violated
    first: bool = False  # stop at the first failure
    corpus_directory: Path | None = None


@dataclass(frozen=True, slots=True)
class FuzzFailure:
    guarantee: str  # a guarantee, or `ERROR`
    scenario: Scenario
    found_after_s: float
    nondeterminism: str | None = None  # set if a second run differed, in which case it is not shrunk
    error_keys: set[str] = field(default_factory=set)


@dataclass(slots=True)
class CampaignStats:
    """The results of a campaign, or of one batch of its examples."""

    example_count: int = 0
    coverage_points: Counter[str] = field(default_factory=Counter)  # example count per coverage point
    failures: dict[str, FuzzFailure] = field(default_factory=dict)
    stored_count: int = 0  # how many of the examples came from the corpus
    inconclusive_count: int = 0  # real runs that proved nothing, which `example_count` excludes
    warnings: list[str] = field(default_factory=list)
    coverage_pairs: CoveragePairs = field(default_factory=set)  # collected only with a corpus
    # A batch's generated examples that reached a new pair, each with all of its pairs.
    interesting: list[tuple[Scenario, CoveragePairs]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Batch:
    """One search job. It runs `stored_paths`, or else `size` generated examples."""

    number: int
    size: int
    stored_paths: Sequence[Path]
    known_guarantees: set[str]
    known_pairs: CoveragePairs


class Campaign:
    """One fuzzing session. It schedules search and shrink jobs on the workers, and merges their results."""

    def __init__(self, config: CampaignConfig) -> None:
        self.config = config
        self.stats = CampaignStats()
        self.was_stopped = False
        self._start_time = time.monotonic()
        self._deadline = self._start_time + (float("inf") if config.time_s is None else config.time_s)
        self._process_context = multiprocessing.get_context("spawn")
        # Only in a main thread can the watchdog interrupt an app that is in a blocking call.
        self._uses_processes = config.jobs > 1 or config.target.app_file is not None
        self._stop: StopFlag = self._process_context.Event() if self._uses_processes else threading.Event()
        self._batch_numbers = count()
        self._scheduled_count = 0
        self._has_started = False
        self._batch_size = 1 if config.target.port else BATCH_SIZE
        self._corpus = config.corpus_directory and Corpus(config.corpus_directory, config.target)
        self._stored_paths = iter(self._corpus.list_files(config.seed) if self._corpus else ())

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start_time

    def stop(self) -> None:
        """Request a stop, retaining the failures found so far. Safe to call from a signal handler."""
        self.was_stopped = True

    def run(
        self,
        on_progress: Callable[[], None] = lambda: None,
        on_failure: Callable[[FuzzFailure], None] = lambda _: None,
    ) -> CampaignStats:
        """Run until a limit in `config` is reached. `on_failure` receives each failure after it is shrunk."""
        with (
            _create_hypothesis_directory() as hypothesis_directory,
            self._create_executor(hypothesis_directory) as workers,
        ):
            searches: set[futures.Future[CampaignStats]] = set()
            shrinks: set[futures.Future[FuzzFailure]] = set()
            try:
                while True:
                    while len(searches) + len(shrinks) < self.config.jobs and (
                        batch := self._reserve_batch()
                    ):
                        searches.add(_submit_job(workers, _search_batch, self.config, batch, self._deadline))
                    if not searches and not shrinks:
                        return self.stats
                    pending: list[futures.Future[Any]] = [*searches, *shrinks]
                    futures.wait(pending, _POLL_INTERVAL_S, futures.FIRST_COMPLETED)
                    for search in [future for future in searches if future.done()]:
                        searches.remove(search)
                        for failure in self._merge_batch(search.result()):
                            shrinks.add(self._submit_shrink(workers, failure))
                    for done in [future for future in shrinks if future.done()]:
                        shrinks.remove(done)
                        self.stats.failures[done.result().guarantee] = done.result()
                        on_failure(done.result())
                        if self._corpus:
                            self._corpus.add_example(done.result().scenario, is_failure=True)
                    if self.was_stopped or (self._has_found_enough() and not shrinks):
                        self._stop.set()
                        if self.config.target.port:
                            searches.clear()  # Closing the pool ends them.
                    on_progress()
            finally:
                self._stop.set()

    def _submit_shrink(self, workers: futures.Executor, failure: FuzzFailure) -> futures.Future[FuzzFailure]:
        target = self.config.target
        if not target.port:
            return _submit_job(workers, _run_shrink_job, target, failure, self._deadline + SHRINK_GRACE_S)
        test = partial(is_failure_reproduced, target.port.run_once, failure.guarantee, failure.error_keys)

        def shrink_on_all_workers() -> FuzzFailure:
            scenario = shrink_in_parallel(
                failure.scenario,
                lambda candidates: list(workers.map(test, candidates)),
                lambda: not self._stop.is_set() and time.monotonic() < self._deadline + _PORT_SHRINK_GRACE_S,
                self.config.jobs,
            )
            return replace(failure, scenario=scenario)

        return futures.ThreadPoolExecutor(1).submit(shrink_on_all_workers)

    def _create_executor(self, hypothesis_directory: str) -> AbstractContextManager[futures.Executor]:
        if self.config.target.port:
            return open_pool(self.config.jobs, __name__)
        if not self._uses_processes:
            return futures.ThreadPoolExecutor(
                1, initializer=_initialize_worker, initargs=(self._stop, hypothesis_directory)
            )
        return futures.ProcessPoolExecutor(
            self.config.jobs, self._process_context, _initialize_worker, (self._stop, hypothesis_directory)
        )

    def _has_found_enough(self) -> bool:
        found = self.stats.failures
        return bool(found) and (self.config.first or set(found) == set(self.config.only))

    def _reserve_batch(self) -> _Batch | None:
        """Return the next batch, if there should be one. Stored examples come first, and are not counted."""
        is_past_deadline = self._has_started and time.monotonic() >= self._deadline
        if self.was_stopped or is_past_deadline or self._has_found_enough():
            return None
        self._has_started = True
        known = set(self.stats.failures), set(self.stats.coverage_pairs)
        if stored_paths := list(islice(self._stored_paths, self._batch_size)):
            return _Batch(0, 0, stored_paths, *known)
        size = (
            self._batch_size
            if self.config.examples is None
            else min(self._batch_size, self.config.examples - self._scheduled_count)
        )
        self._scheduled_count += size
        return _Batch(next(self._batch_numbers), size, (), *known) if size else None

    def _merge_batch(self, batch: CampaignStats) -> list[FuzzFailure]:
        """Add `batch` to `stats`, and return the failures of guarantees that had none before."""
        self.stats.example_count += batch.example_count
        self.stats.coverage_points += batch.coverage_points
        self.stats.stored_count += batch.stored_count
        self.stats.inconclusive_count += batch.inconclusive_count
        self.stats.warnings += batch.warnings
        for scenario, pairs in batch.interesting:
            if self._corpus and not pairs <= self.stats.coverage_pairs:
                self._corpus.add_example(scenario, is_failure=False)
                self.stats.coverage_pairs |= pairs
        self.stats.coverage_pairs |= batch.coverage_pairs
        new_failures = []
        for guarantee, failure in batch.failures.items():
            if guarantee not in self.stats.failures and not self._has_found_enough():
                new_failures.append(replace(failure, found_after_s=failure.found_after_s - self._start_time))
                self.stats.failures[guarantee] = new_failures[-1]
        return new_failures


@contextmanager
def _create_hypothesis_directory() -> Iterator[str]:
    """Yield a temporary directory, so that hypothesis writes no cache to the working directory."""
    with tempfile.TemporaryDirectory() as hypothesis_directory:
        try:
            yield hypothesis_directory
        finally:
            set_hypothesis_home_dir(None)


def _submit_job[T](
    workers: futures.Executor, function: Callable[..., T], *arguments: object
) -> futures.Future[T]:
    """Submit a job with SIGINT blocked, so that a newly started worker inherits the signal mask.

    Only the parent handles Ctrl-C, and it stops the workers through the stop flag.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return workers.submit(function, *arguments)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


# The code below runs in a worker.

_stop: StopFlag = threading.Event()


def _initialize_worker(stop: StopFlag, hypothesis_directory: str) -> None:
    global _stop
    _stop = stop
    set_hypothesis_home_dir(hypothesis_directory)
    terminate_with_parent()


def _search_batch(config: CampaignConfig, batch: _Batch, deadline: float) -> CampaignStats:
    stats, target = CampaignStats(coverage_pairs=set(batch.known_pairs)), config.target
    for scenario in _iter_batch_examples(config, batch, stats.warnings):
        if _stop.is_set() or (stats.example_count and time.monotonic() >= deadline):
            break  # Past the deadline one example still runs, since an empty campaign would appear to pass.
        result = target.run_example(scenario)
        if result.inconclusive_reason:
            stats.inconclusive_count += 1
            stats.warnings.append(f"an example was not checked: {result.inconclusive_reason}")
            continue
        stats.example_count += 1
        stats.stored_count += bool(batch.stored_paths)
        coverage_points = list(get_reached_coverage_points(result.check_result.context))
        stats.coverage_points.update(coverage_points)
        if config.corpus_directory:
            pairs = get_coverage_pairs(coverage_points)
            if not batch.stored_paths and not pairs <= stats.coverage_pairs:
                stats.interesting.append((scenario, pairs))
            stats.coverage_pairs |= pairs
        guarantees = [
            guarantee
            for guarantee in get_violated_guarantees(result)
            if guarantee not in batch.known_guarantees and (guarantee in config.only or not config.only)
        ]
        nondeterminism = None
        is_first_example = batch.size and batch.number == 0 and stats.example_count == 1
        if target.app_file and (guarantees or is_first_example):
            nondeterminism = check_reproducibility(result, target.run_example)
            stats.warnings += [nondeterminism] if nondeterminism and not guarantees else []
        for guarantee in guarantees:
            stats.failures.setdefault(
                guarantee,
                FuzzFailure(guarantee, scenario, time.monotonic(), nondeterminism, get_error_keys(result)),
            )
        if stats.failures and (
            config.first or batch.known_guarantees | set(stats.failures) == set(config.only)
        ):
            break
    return stats


def _iter_batch_examples(config: CampaignConfig, batch: _Batch, warnings: list[str]) -> Iterator[Scenario]:
    for path in batch.stored_paths:
        try:
            yield load_example(path)
        except ScenarioError as error:
            warnings.append(f"skipped a file of the corpus: {error}")
    yield from islice(draw_examples(f"{config.seed}/{batch.number}", config.target), batch.size)


def _run_shrink_job(target: FuzzTarget, failure: FuzzFailure, deadline: float) -> FuzzFailure:
    if failure.nondeterminism:
        return failure
    minimized = shrink_failure(
        failure.scenario,
        failure.guarantee,
        lambda: not _stop.is_set() and time.monotonic() < deadline,
        target,
    )
    return replace(failure, scenario=minimized)
