"""`feedmesh sim sweep`: rerun one scenario with an extra fault at each commit and each packet."""

import time
from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from feedmesh.actors.host.app_file import AppFile
from feedmesh.cli.fuzz import (
    build_failures_json,
    parse_time_option,
    print_failure,
    save_failure_report,
    save_stalled_scenario,
)
from feedmesh.cli.options import app_option, make_output_option
from feedmesh.cli.output import (
    CommandError,
    InvalidInputError,
    check_writable,
    json_option,
    print_json,
    print_text,
)
from feedmesh.sim.findings import format_findings
from feedmesh.sim.fuzz.failure_report import FailureReport
from feedmesh.sim.fuzz.sweep import iter_sweep_results, list_new_failures
from feedmesh.sim.fuzz.target import FuzzTarget
from feedmesh.sim.scenario import ScenarioError, load_scenario, substitute_subject
from feedmesh.sim.scenario.load import MAX_SEED
from feedmesh.sim.scenario.steps import Version
from feedmesh.sim.world.watchdog import StalledError


@click.command("sweep")
@click.argument("source", metavar="FILE|NAME")
@click.option(
    "--time",
    "time_s",
    callback=parse_time_option,
    default="60s",
    show_default=True,
    metavar="DURATION",
    help="Time limit.",
)
@click.option(
    "--seed", type=click.IntRange(-MAX_SEED, MAX_SEED), metavar="N", help="Override the scenario's seed."
)
@click.option(
    "--subject",
    type=click.Choice(get_args(Version)),
    help="Replace each feedmesh node with this version, and check it.",
)
@make_output_option("sweep-failures")
@app_option
@json_option
def command(
    source: str,
    time_s: float,
    seed: int | None,
    subject: Version | None,
    output_directory: Path,
    app_file: AppFile | None,
    as_json: bool,
) -> None:
    """Rerun a scenario with one extra fault at each commit and each packet."""
    check_writable(output_directory)
    target = FuzzTarget(app_file=app_file)
    start_time = time.monotonic()
    reports: dict[str, FailureReport] = {}  # the first for each guarantee
    run_count, is_complete, baseline = 0, False, None
    try:
        scenario = load_scenario(source)
        scenario = substitute_subject(scenario, subject) if subject else scenario
        scenario = scenario if seed is None else replace(scenario, seed=seed)
        for result in iter_sweep_results(scenario, target.run_example):
            run_count += 1
            baseline = baseline or result
            for guarantee in list_new_failures(result, baseline):
                if guarantee not in reports:
                    failing = replace(result.executed_scenario, violates=())
                    reports[guarantee] = save_failure_report(
                        failing, guarantee, scenario.name, output_directory, target
                    )
            if time.monotonic() - start_time > time_s:
                break
        else:
            is_complete = bool(baseline and baseline.passed)
    except StalledError as error:
        raise save_stalled_scenario(error, output_directory, target) from None
    except ScenarioError as error:
        raise InvalidInputError(error) from None
    assert baseline
    if not baseline.passed and not reports:
        raise CommandError("; ".join(["the scenario fails with no extra fault", *format_findings(baseline)]))
    wall_s = time.monotonic() - start_time
    if as_json:
        totals = {"runCount": run_count, "complete": is_complete, "wallSeconds": round(wall_s, 3)}
        print_json(totals | build_failures_json(list(reports.values())) | {"caveats": baseline.caveats})
    else:
        for report in reports.values():
            print_failure(report)
        extent = (
            "every commit and packet was tried"
            if is_complete
            else "incomplete: the time limit was reached"
            if baseline.passed
            else "the scenario fails with no extra fault"
        )
        outcome = f"violated: {', '.join(reports)}" if reports else "no violation"
        print_text(
            "\n".join([*baseline.caveats, f"{run_count:,} runs in {wall_s:.0f} s ({extent}), {outcome}"])
        )
    if reports:
        raise SystemExit(1)
