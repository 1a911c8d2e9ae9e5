"""Runs every bundled scenario in the simulator and on real processes. The results must be equal."""

import statistics
import sys
from collections.abc import Iterator

from benchmarks.harness import Measurement
from feedmesh.sim.findings import format_findings
from feedmesh.sim.real.plan import find_unsupported_reason
from feedmesh.sim.real.run import run_real
from feedmesh.sim.result import Result
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import load_scenario
from feedmesh.sim.scenario.library import list_bundled

SLOW = True


def summarize_result(result: Result) -> dict[str, object]:
    return {
        "passed": result.passed,
        "violations": {(violation.guarantee, violation.node) for violation in result.violations},
        "skipped checks": {
            (skipped.guarantee, skipped.node) for skipped in result.check_result.skipped_checks
        },
        "checked nodes": set(result.check_result.checked_nodes),
        "failed steps": {failure.position for failure in (*result.failed_expectations, *result.errors)},
    }


def collect_measurements() -> Iterator[Measurement]:
    real_s, simulated_s, mismatch_count, unsupported_count = [], [], 0, 0
    for name, path in list_bundled().items():
        scenario = load_scenario(path)
        if reason := find_unsupported_reason(scenario):
            unsupported_count += 1
            print(reason, file=sys.stderr)
            continue
        simulated, real = simulate(scenario), run_real(scenario)
        simulated_s.append(simulated.wall_seconds)
        real_s.append(real.wall_seconds)
        if summarize_result(simulated) != summarize_result(real):
            mismatch_count += 1
            lines = [
                f"{name}:",
                f"simulated: {summarize_result(simulated)}",
                f"real: {summarize_result(real)}",
            ]
            print(*lines, *format_findings(real), sep="\n  ", file=sys.stderr)
    yield Measurement("Bundled scenarios run both simulated and on real processes", len(real_s), "scenarios")
    yield Measurement("Not supported by `--real`", unsupported_count, "scenarios")
    yield Measurement("With a different result on real processes", mismatch_count, "scenarios", target=0)
    for label, aggregate in (("median", statistics.median), ("longest", max)):
        yield Measurement(
            f"A real run: {label}", aggregate(real_s), "s", None, aggregate(simulated_s), "simulated"
        )
