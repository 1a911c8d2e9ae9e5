"""`feedmesh sim`: run, list, create, fuzz or sweep scenarios, or explore the feed core."""

import json
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import click

from feedmesh.actors.host.app_file import AppFile
from feedmesh.cli.options import app_option
from feedmesh.cli.output import (
    EXIT_NOT_CHECKED,
    CommandError,
    InvalidInputError,
    json_option,
    print_diagnostic,
    print_json,
    print_table,
)
from feedmesh.cli.subject import parse_subject_option
from feedmesh.sim.report import terminal
from feedmesh.sim.report.summary import build_summary_json
from feedmesh.sim.reproducibility import check_reproducibility
from feedmesh.sim.result import Result
from feedmesh.sim.run import find_unsupported_reason, simulate, simulate_app_file
from feedmesh.sim.scenario import Scenario, ScenarioError, load_scenario, substitute_subject
from feedmesh.sim.scenario.library import STARTER, SUFFIXES, list_bundled, list_scenario_files
from feedmesh.sim.scenario.load import MAX_SEED
from feedmesh.sim.scenario.schema import build_scenario_schema
from feedmesh.sim.scenario.steps import Version
from feedmesh.sim.trace import encode_jsonl
from feedmesh.sim.world.watchdog import StalledError
lazy from feedmesh.cli.explore import explore_command, vectors_command
lazy from feedmesh.cli.fuzz import command as fuzz_command
lazy from feedmesh.cli.sweep import command as sweep_command
lazy from feedmesh.sim.real import plan as real_plan
lazy from feedmesh.sim.real.features import detect_features
lazy from feedmesh.sim.real.pool import get_default_job_count, run_in_parallel
lazy from feedmesh.sim.real.run import run_until_conclusive
lazy from feedmesh.sim.report.html import render_replay

_SCHEMA_FILE = "scenario.schema.json"

_OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


class _LazySimGroup(click.Group):
    """A command group that imports some commands on first use, because hypothesis and rich are slow to import."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, "fuzz", "sweep", "explore", "vectors"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        match cmd_name:
            case "fuzz":
                return fuzz_command
            case "sweep":
                return sweep_command
            case "explore":
                return explore_command
            case "vectors":
                return vectors_command
        return self.commands.get(cmd_name)


@click.group(cls=_LazySimGroup)
def command() -> None:
    """Replay failure scenarios, or fuzz for new ones."""


@command.command("run")
@click.argument("sources", nargs=-1, metavar="[FILE|DIRECTORY|NAME]...")
@click.option(
    "--seed",
    type=click.IntRange(-MAX_SEED, MAX_SEED),
    metavar="N",
    help="Override the scenario's seed.",
)
@click.option(
    "--seeds", "seed_count", type=click.IntRange(1), default=1, metavar="N", help="Run N consecutive seeds."
)
@click.option(
    "--subject",
    callback=parse_subject_option,
    metavar="VERSION|FILE",
    help="Replace each feedmesh node with this version, or the node that FILE describes, and check it.",
)
@app_option
@click.option("--trace", type=_OUTPUT_FILE, help="Write the trace to this file, as JSON lines.")
@click.option(
    "--html", type=_OUTPUT_FILE, help="Write a replay page of the first failed run, or else the last run."
)
@click.option("--real", is_flag=True, help="Run on real processes, over real HTTP.")
@click.option(
    "--speed",
    type=click.FloatRange(0.01, 1000),
    metavar="N",
    help="With --real: run the clock at a constant rate, N times as fast as real time. "
    "[default: skip idle time; 10 with a command]",
)
@click.option("--allow-commands", is_flag=True, help="With --real: let a scenario's `command:` run.")
@click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    help="With --real: run N scenarios at a time. [default: 8 for each core with a command, otherwise 1]",
)
@click.option(
    "--timeline/--no-timeline",
    "timeline",
    default=None,
    help="Print the timeline. [default: only for a single run]",
)
@json_option
def run_scenarios(
    sources: Sequence[str],
    seed: int | None,
    seed_count: int,
    subject: Version | Path | None,
    app_file: AppFile | None,
    trace: Path | None,
    html: Path | None,
    real: bool,
    speed: float | None,
    allow_commands: bool,
    jobs: int | None,
    timeline: bool | None,
    as_json: bool,
) -> None:
    """Run scenarios and check the guarantees. With no argument, run the bundled scenarios."""
    for option, value in {"--speed": speed, "--allow-commands": allow_commands, "--jobs": jobs}.items():
        if value and not real:
            raise InvalidInputError(f"{option} requires --real")
    if app_file and real:
        raise InvalidInputError(
            "--app cannot be combined with --real: run the app with `feedmesh serve --app`"
        )
    if speed and math.isnan(speed):  # `FloatRange` accepts NaN
        raise InvalidInputError("--speed must be a number")
    try:
        scenarios, skipped_count = _load_scenarios(
            sources, subject, partial(_find_skip_reason, real=real, allow_commands=allow_commands)
        )
        _require_writable([path for path in (trace, html) if path])
        run_count = len(scenarios) * seed_count
        seeded_scenarios = _expand_seeds(scenarios, seed, seed_count)
        if real:
            results = _run_on_processes(list(seeded_scenarios), speed, jobs)
        else:
            results = map(_make_app_runner(app_file) if app_file else simulate, seeded_scenarios)
        show_timeline = run_count == 1 if timeline is None else timeline
        print_run = (
            _print_json
            if as_json
            else partial(_print_text, show_timeline=show_timeline, full_timeline=bool(timeline))
        )
        counts = _report_results(results, print_run, trace, html)
    except BrokenExecutor:
        raise CommandError("a worker process was killed, possibly because it ran out of memory") from None
    except StalledError as error:
        raise CommandError(error) from None
    except ScenarioError as error:
        raise InvalidInputError(error) from None
    if (run_count > 1 or skipped_count) and not as_json:
        click.echo(
            f"\n{counts['passed']} of {run_count} runs passed"
            + (f", {counts['inconclusive']} not checked" if counts["inconclusive"] else "")
            + (f", {skipped_count} skipped" if skipped_count else "")
        )
    if counts["passed"] < run_count:
        raise SystemExit(1 if counts["failed"] else EXIT_NOT_CHECKED)


def _load_scenarios(
    sources: Sequence[str], subject: Version | Path | None, find_skip_reason: Callable[[Scenario], str | None]
) -> tuple[list[Scenario], int]:
    """Return the runnable scenarios and the number skipped.

    A scenario that is named explicitly in `sources` is never skipped: it raises `InvalidInputError` instead.
    """
    scenarios = []
    skipped = []
    for source in _expand_sources(sources):
        scenario = _apply_subject(load_scenario(source), subject)
        if (reason := find_skip_reason(scenario)) is None:
            scenarios.append(scenario)
        elif source in sources:
            raise InvalidInputError(reason)
        else:
            skipped.append(f"SKIP  {scenario.name}  ({reason})")
    for line in skipped:
        print_diagnostic(line)
    if not scenarios:
        raise InvalidInputError("none of these scenarios can be run")
    return scenarios, len(skipped)


def _expand_sources(sources: Sequence[str]) -> Iterator[str | Path]:
    if not sources:
        yield from list_bundled().values()
    for source in sources:
        if not os.path.isdir(source):  # noqa: PTH112 - `Path` takes "" for ".", and raises on a long name
            yield source
        elif files := list_scenario_files(Path(source)):
            yield from files
        else:
            raise InvalidInputError(f"{source}: this directory contains no .yaml file")


def _apply_subject(scenario: Scenario, subject: Version | Path | None) -> Scenario:
    if isinstance(subject, Path):
        return real_plan.apply_subject_file(scenario, subject)
    return substitute_subject(scenario, subject) if subject else scenario


def _expand_seeds(scenarios: Sequence[Scenario], seed: int | None, seed_count: int) -> Iterator[Scenario]:
    for scenario in scenarios:
        first_seed = scenario.seed if seed is None else seed
        yield from (replace(scenario, seed=first_seed + n) for n in range(seed_count))


def _find_skip_reason(scenario: Scenario, *, real: bool, allow_commands: bool) -> str | None:
    if not real:
        return find_unsupported_reason(scenario)
    return real_plan.find_unsupported_reason(scenario, allow_commands=allow_commands)


def _run_on_processes(
    scenarios: Sequence[Scenario], speed: float | None, jobs: int | None
) -> Iterator[Result]:
    runs = [partial(run_until_conclusive, it, detect_features(it), speed) for it in scenarios]
    jobs = jobs or (get_default_job_count() if any(map(real_plan.get_command_nodes, scenarios)) else 1)
    if min(jobs, len(runs)) == 1:
        return (run() for run in runs)
    return run_in_parallel(runs, list(map(real_plan.estimate_duration_s, scenarios)), jobs)


def _make_app_runner(app_file: AppFile) -> Callable[[Scenario], Result]:
    """Return a runner that repeats the first run and each failed one, to detect a seed that does not reproduce."""
    run = partial(simulate_app_file, app_file=app_file)
    is_first_run = True

    def run_and_compare(scenario: Scenario) -> Result:
        nonlocal is_first_run
        result = run(scenario)
        if is_first_run or not result.passed:
            is_first_run = False
            return replace(result, nondeterminism=check_reproducibility(result, run))
        return result

    return run_and_compare


def _require_writable(paths: Sequence[Path]) -> None:
    """Check the output `paths` before any scenario runs, without changing the files' contents."""
    for path in paths:
        if path.suffix.lower() in SUFFIXES:  # as in `--trace a.yaml b.yaml`
            raise InvalidInputError(f"cannot write {path}: {path.suffix} is a scenario file extension")
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise InvalidInputError("--trace and --html must be different files")
    for path in paths:
        _open_output_file(path, "ab").close()


def _report_results(
    results: Iterable[Result], print_run: Callable[[Result], None], trace: Path | None, html: Path | None
) -> Counter[str]:
    """Print each result, write the `trace` and `html` files, and count the runs by outcome."""
    counts = Counter[str]()
    with _open_output_file(trace) if trace else nullcontext() as trace_file:
        for result in results:
            print_run(result)
            if trace_file:
                _write_chunks(trace_file, encode_jsonl(result.trace))
            if not counts["failed"]:
                replay_result = result
            counts[
                "passed" if result.passed else "inconclusive" if result.inconclusive_reason else "failed"
            ] += 1
    if html:
        page = render_replay(replay_result).encode()
        with _open_output_file(html) as html_file:
            _write_chunks(html_file, [page])
    return counts


def _print_json(result: Result) -> None:
    print_json(build_summary_json(result))


def _open_output_file(path: Path, mode: str = "wb") -> IO[bytes]:
    try:
        return path.open(mode)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None


def _write_chunks(file: IO[bytes], chunks: Iterable[bytes]) -> None:
    try:
        file.writelines(chunks)
        file.flush()
    except OSError as error:
        with suppress(OSError):  # closing would try the same write again
            file.close()
        raise CommandError(f"cannot write {file.name}: {error.strerror}") from None


def _print_text(result: Result, *, show_timeline: bool, full_timeline: bool) -> None:
    if show_timeline:
        click.echo(terminal.format_timeline(result, show_all_rows=full_timeline))
    click.echo(terminal.format_result(result))


@command.command("list")
@json_option
def list_scenarios(as_json: bool) -> None:
    """List the bundled scenarios."""
    scenarios = {name: (path, load_scenario(path)) for name, path in list_bundled().items()}
    if as_json:
        for name, (path, scenario) in scenarios.items():
            print_json({"name": name, "title": scenario.name, "about": scenario.about, "file": str(path)})
    else:
        rows = [(name, path.parent.name, scenario.name) for name, (path, scenario) in scenarios.items()]
        print_table(rows, ("NAME", "TOPIC", "TITLE"))


@command.command("new")
@click.argument("file", type=_OUTPUT_FILE)
def create_scenario(file: Path) -> None:
    """Write a scenario template to FILE, and a JSON Schema for editor completion next to it."""
    with _open_output_file(file, "xb") as scenario:
        _write_chunks(scenario, [STARTER.read_bytes()])
    with _open_output_file(file.with_name(_SCHEMA_FILE)) as schema_file:
        _write_chunks(schema_file, [_format_schema().encode()])
    print_diagnostic(f"wrote {file} and {_SCHEMA_FILE}; replay it with `feedmesh sim run {file}`")


@command.command("schema")
def print_schema() -> None:
    """Print the JSON Schema of scenario files."""
    click.echo(_format_schema(), nl=False)


def _format_schema() -> str:
    return json.dumps(build_scenario_schema(), indent=2) + "\n"
