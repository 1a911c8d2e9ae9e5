"""`feedmesh sim fuzz`: search for a violation, and write it as a short scenario."""

import os
import secrets
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from pathlib import Path

import click
from rich.console import Console

from feedmesh.actors.host.app_file import AppFile
from feedmesh.actors.settings import parse_duration
from feedmesh.cli.options import app_option, make_output_option
from feedmesh.cli.output import (
    EXIT_NOT_CHECKED,
    CommandError,
    InvalidInputError,
    check_writable,
    json_option,
    print_diagnostic,
    print_json,
    print_table,
    print_text,
)
from feedmesh.cli.subject import parse_subject_option
from feedmesh.sim.checks import GUARANTEES
from feedmesh.sim.fuzz.campaign import Campaign, CampaignConfig, FuzzFailure
from feedmesh.sim.fuzz.coverage import COVERAGE_POINTS
from feedmesh.sim.fuzz.failure_report import FailureReport, format_replay_command, write_failure_report
from feedmesh.sim.fuzz.faults import FAULTS
from feedmesh.sim.fuzz.search import ERROR, get_error_messages
from feedmesh.sim.fuzz.target import FuzzTarget
from feedmesh.sim.report.junit import format_junit
from feedmesh.sim.report.summary import build_violation_json
from feedmesh.sim.scenario import Scenario, ScenarioError, dump_scenario, load_scenario
from feedmesh.sim.scenario.steps import Version
from feedmesh.sim.scenario.types import FEEDMESH
from feedmesh.sim.world.watchdog import StalledError
lazy from feedmesh.sim.fuzz.port import PORT_FAULTS, Port
lazy from feedmesh.sim.real.pool import get_default_job_count

_DEFAULT_TIME_S = 60.0
# The interval between progress lines when stderr is not a terminal, as in a CI log.
_LOG_INTERVAL_S = 10
# The conventional exit status after SIGINT (128 + 2).
_EXIT_INTERRUPTED = 130


def parse_time_option(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        seconds = None if text is None else float(parse_duration(text))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if seconds == 0:
        raise click.BadParameter(f"--time must be greater than 0, got {text!r}")
    return seconds


@click.command("fuzz")
@click.option(
    "--time",
    "time_s",
    callback=parse_time_option,
    metavar="DURATION",
    help="Time limit. [default: 60s]",
)
@click.option(
    "--examples", type=click.IntRange(1), metavar="N", help="Run N scenarios, with no default time limit."
)
@click.option("--seed", type=int, help="The seed that determines the generated scenarios. [default: random]")
@click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Use N processes. [default: all cores, or 8 for each core with a port]",
)
@click.option(
    "--subject",
    default=FEEDMESH,
    callback=parse_subject_option,
    metavar="VERSION|FILE",
    help="The version to check, or a file that describes a port, which is run on real processes.",
)
@click.option("--allow-commands", is_flag=True, help="Let the `command:` of --subject FILE run.")
@app_option
@click.option(
    "--base", metavar="FILE|NAME", help="Use this scenario's nodes, and add faults around its steps."
)
@click.option(
    "--fault",
    "faults",
    type=click.Choice(list(FAULTS)),
    multiple=True,
    metavar="KIND",
    help="Use only this kind of fault. Can be repeated.",
)
@click.option(
    "--only",
    type=click.Choice(GUARANTEES),
    multiple=True,
    metavar="GUARANTEE",
    help="Search only for a violation of this guarantee, and stop once it is found. Can be repeated.",
)
@click.option("--first", is_flag=True, help="Stop at the first failure. [default with --app or a port]")
@make_output_option("fuzz-failures")
@click.option(
    "--corpus",
    "corpus_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Run the examples in this directory first, and add new interesting ones to it.",
)
@click.option(
    "--junit", "junit_path", type=click.Path(dir_okay=False, path_type=Path), help="Write a JUnit XML report."
)
@json_option
def command(
    time_s: float | None,
    examples: int | None,
    seed: int | None,
    jobs: int | None,
    subject: Version | Path,
    allow_commands: bool,
    app_file: AppFile | None,
    base: str | None,
    faults: tuple[str, ...],
    only: tuple[str, ...],
    first: bool,
    output_directory: Path,
    corpus_directory: Path | None,
    junit_path: Path | None,
    as_json: bool,
) -> None:
    """Search for violations, and write each as a short scenario."""
    for directory in filter(None, (output_directory, corpus_directory, junit_path and junit_path.parent)):
        check_writable(directory)
    if subject != FEEDMESH and (app_file or base):
        raise InvalidInputError(
            "--subject cannot be combined with --app or --base: set `version` in the base"
        )
    if app_file and only:
        raise InvalidInputError(
            "--only cannot be combined with --app, since it would ignore the app's failures"
        )
    try:
        if isinstance(subject, Path):
            target = FuzzTarget(faults=faults or None, port=_load_port(subject, faults, allow_commands))
        else:
            target = FuzzTarget(
                subject, app_file, None if base is None else load_scenario(base), faults or None
            )
    except ScenarioError as error:
        raise InvalidInputError(error) from None
    config = CampaignConfig(
        seed=secrets.randbelow(10**6) if seed is None else seed,
        target=target,
        time_s=_DEFAULT_TIME_S if time_s is None and examples is None else time_s,
        examples=examples,
        jobs=jobs or (get_default_job_count() if target.port else os.process_cpu_count() or 1),
        only=only,
        first=first or app_file is not None or (target.port is not None and not only),
        corpus_directory=corpus_directory,
    )
    campaign = Campaign(config)
    reports: list[FailureReport] = []

    def save_failure(failure: FuzzFailure) -> None:
        reports.append(
            save_failure_report(
                failure.scenario,
                failure.guarantee,
                target.name,
                output_directory,
                target,
                failure.nondeterminism,
            )
        )
        print_diagnostic(
            f"found {failure.guarantee} after {failure.found_after_s:.1f} s: {reports[-1].scenario_path}"
        )

    with _stop_on_signals(campaign):
        print_diagnostic(f"fuzzing {target.name} with --seed {config.seed} --jobs {config.jobs}")
        try:
            with _open_progress_display(campaign) as show_progress:
                campaign.run(show_progress, save_failure)
        except BrokenExecutor:
            if not campaign.was_stopped:  # A signal to the process group also kills the workers.
                raise CommandError(
                    "a worker process was killed, possibly because it ran out of memory"
                ) from None
        except StalledError as error:
            _write_junit(junit_path, campaign, {ERROR: str(error)})
            raise save_stalled_scenario(error, output_directory, target) from None
        except ScenarioError as error:
            raise InvalidInputError(error) from None
        except OSError as error:
            raise CommandError(error) from None
    for warning in campaign.stats.warnings:
        print_diagnostic(f"warning: {warning}")
    _write_junit(junit_path, campaign, {it.guarantee: _format_junit_failure(it) for it in reports})
    (_print_json if as_json else _print_report)(campaign, reports)
    if reports or campaign.was_stopped:
        raise SystemExit(1 if reports else _EXIT_INTERRUPTED)
    if campaign.stats.inconclusive_count > campaign.stats.example_count:
        raise SystemExit(EXIT_NOT_CHECKED)


def _load_port(path: Path, faults: tuple[str, ...], allow_commands: bool) -> Port:
    if not allow_commands:
        raise InvalidInputError(
            f"--subject {path} would run its `command`; add --allow-commands if you trust it"
        )
    if unsupported_faults := [kind for kind in faults if kind not in PORT_FAULTS]:
        raise InvalidInputError(f"--fault {unsupported_faults[0]} is not supported with --subject FILE")
    return Port.load(path)


@contextmanager
def _stop_on_signals(campaign: Campaign) -> Iterator[None]:
    previous_handlers = {
        number: signal.signal(number, lambda *_: campaign.stop())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def _open_progress_display(campaign: Campaign) -> Iterator[Callable[[], None]]:
    console = Console(stderr=True)
    if console.is_terminal:
        with console.status("starting") as status:
            yield lambda: status.update(_format_progress(campaign))
        return
    line_count = 0

    def log_progress() -> None:
        nonlocal line_count
        if campaign.elapsed_s >= (line_count + 1) * _LOG_INTERVAL_S:
            line_count += 1
            print_diagnostic(_format_progress(campaign))

    yield log_progress


def _format_progress(campaign: Campaign) -> str:
    stats, seconds = campaign.stats, campaign.elapsed_s
    outcome = f"violated: {', '.join(stats.failures)}" if stats.failures else "no violation"
    rate = stats.example_count / seconds
    stored = f", {stats.stored_count:,} from the corpus" if campaign.config.corpus_directory else ""
    unchecked = f", {stats.inconclusive_count:,} more not checked" if stats.inconclusive_count else ""
    rate_text = f"{rate:.0f}" if rate >= 10 else f"{rate:.1f}"
    return (
        f"{stats.example_count:,} examples in {seconds:.0f} s ({rate_text}/s){stored}{unchecked}, {outcome}"
    )


def save_failure_report(
    scenario: Scenario,
    guarantee: str,
    subject: str,
    output_directory: Path,
    target: FuzzTarget,
    nondeterminism: str | None = None,
) -> FailureReport:
    try:
        return write_failure_report(scenario, guarantee, subject, output_directory, target, nondeterminism)
    except OSError as error:
        raise InvalidInputError(f"cannot write to {output_directory}: {error.strerror}") from None


def save_stalled_scenario(error: StalledError, output_directory: Path, target: FuzzTarget) -> CommandError:
    """Write the scenario of a run that never ended, and return the error to exit with."""
    path = output_directory / "stalled.yaml"
    _write_file(path, dump_scenario(error.scenario).encode())
    print_diagnostic(f"replay: {format_replay_command(path, target.app_path)}")
    return CommandError(error)


def _write_file(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None


def _format_junit_failure(report: FailureReport) -> str:
    return "\n".join([*report.list_findings(), "", report.text, f"replay: {report.replay_command}"])


def _write_junit(path: Path | None, campaign: Campaign, failures: dict[str, str]) -> None:
    """Write one test case for each guarantee that the campaign searched for, and one for other errors."""
    if path:
        config = campaign.config
        cases = {name: failures.get(name) for name in config.only or (ERROR, *GUARANTEES)}
        properties = {"seed": config.seed, "examples": campaign.stats.example_count}
        _write_file(path, format_junit(f"fuzz {config.target.name}", cases, campaign.elapsed_s, properties))


def print_failure(report: FailureReport) -> None:
    replay = f"replay: {report.replay_command}"
    watch = f"watch:  {report.html_path}"
    print_text("\n".join([report.text, *report.list_findings(), "", replay, watch, "\n"]))


def build_failures_json(reports: list[FailureReport]) -> dict[str, object]:
    return {
        "violations": [
            build_violation_json(violation) | {"file": str(report.scenario_path)}
            for report in reports
            for violation in report.result.violations
            if violation.guarantee == report.guarantee
        ],
        "errors": [error for report in reports for error in get_error_messages(report.result)],
        "notReproducible": [report.nondeterminism for report in reports if report.nondeterminism],
        "files": [str(path) for report in reports for path in (report.scenario_path, report.html_path)],
    }


def _print_report(campaign: Campaign, reports: list[FailureReport]) -> None:
    for report in reports:
        print_failure(report)
    coverage_counts = campaign.stats.coverage_points
    target = campaign.config.target
    if not (target.app_file or (target.port and reports)):  # the table would push the failure off screen
        print_table(
            [(name, coverage_counts[name] or "never") for name in COVERAGE_POINTS], ("SITUATION", "EXAMPLES")
        )
        click.echo()
    click.echo(_format_progress(campaign))


def _print_json(campaign: Campaign, reports: list[FailureReport]) -> None:
    print_json(
        {
            "seed": campaign.config.seed,
            "subject": str(port.path)
            if (port := campaign.config.target.port)
            else campaign.config.target.subject,
            "examples": campaign.stats.example_count,
            "corpusExamples": campaign.stats.stored_count,
            "uncheckedExamples": campaign.stats.inconclusive_count,
            "warnings": campaign.stats.warnings,
            "wallSeconds": round(campaign.elapsed_s, 3),
            **build_failures_json(reports),
            "situations": {name: campaign.stats.coverage_points[name] for name in COVERAGE_POINTS},
        }
    )
