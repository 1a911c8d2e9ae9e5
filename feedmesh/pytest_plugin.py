"""A pytest plugin: when a test that ran a simulation fails, it writes the scenario and its replay page.

pytest loads it in every project that has feedmesh installed, so it imports the simulator only on a failure.
"""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from feedmesh.sim.run_observers import observers

if TYPE_CHECKING:
    from feedmesh.sim.result import Result


class _RecordedRuns:
    """The latest simulations of one test, each with the arguments of `simulate`."""

    last: tuple[Result, dict[str, Any]] | None = None  # under hypothesis, the shrunk example
    last_failed: tuple[Result, dict[str, Any]] | None = None

    def record_run(self, result: Result, arguments: dict[str, Any]) -> None:
        self.last = result, arguments
        if not result.passed:
            self.last_failed = self.last


_RUNS_KEY = pytest.StashKey[_RecordedRuns]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    runs = item.stash[_RUNS_KEY] = _RecordedRuns()
    observers.append(runs.record_run)
    try:
        return (yield)
    finally:
        observers.remove(runs.record_run)
        del item.stash[_RUNS_KEY]  # a trace can be large


@pytest.hookimpl(wrapper=True, tryfirst=True)  # outermost, so that `xfail` has been applied
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    runs = item.stash.get(_RUNS_KEY, None)
    if report.failed and call.excinfo and call.when != "teardown" and runs and runs.last:
        # Not `lazy` imports, because pytest reads every attribute of a plugin, which would resolve them.
        from hypothesis.errors import Flaky

        from feedmesh.actors.host.log import escape_control_characters
        from feedmesh.pytest_replay import write_replay
        from feedmesh.sim.result import SimulationFailed

        is_caused_by_failed_run = isinstance(call.excinfo.value, Flaky | SimulationFailed)
        result, arguments = (is_caused_by_failed_run and runs.last_failed) or runs.last
        text = "\n".join(map(escape_control_characters, write_replay(item, result, arguments)))
        if hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("feedmesh", text)  # type: ignore[union-attr]
        else:
            report.sections.append(("feedmesh", text))
    return report
