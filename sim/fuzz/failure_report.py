"""Writes a failure as a scenario file that reproduces it and an HTML replay."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from feedmesh.actors.host.log import escape_control_characters
from feedmesh.sim.findings import format_findings
from feedmesh.sim.fuzz.search import get_error_messages, get_violated_guarantees
from feedmesh.sim.fuzz.target import FuzzTarget
from feedmesh.sim.report.html import render_replay
from feedmesh.sim.reproducibility import check_reproducibility
from feedmesh.sim.result import Result
from feedmesh.sim.scenario import Scenario, dump_scenario, load_scenario

# An app that is not deterministic may need several runs to fail again.
_MAX_ATTEMPTS = 10
_MAX_ABOUT_LENGTH = 500


@dataclass(frozen=True, slots=True)
class FailureReport:
    """One failure, and the files that were written for it."""

    guarantee: str
    text: str
    scenario_path: Path
    html_path: Path
    result: Result  # of running `scenario_path`
    replay_command: str
    nondeterminism: str | None  # the first difference between two runs, if the seed does not reproduce

    def list_findings(self) -> list[str]:
        notes = [escape_control_characters(self.nondeterminism)] if self.nondeterminism else []
        return [*format_findings(self.result), *notes]


def format_replay_command(
    scenario_path: Path, app_path: Path | None, subject_path: Path | None = None
) -> str:
    app_arguments = ["--app", str(app_path)] if app_path else []
    subject_arguments = ["--real", "--allow-commands", "--subject", str(subject_path)] if subject_path else []
    return shlex.join(["feedmesh", "sim", "run", str(scenario_path), *app_arguments, *subject_arguments])


def write_failure_report(
    scenario: Scenario,
    guarantee: str,
    subject: str,
    output_directory: Path,
    target: FuzzTarget,
    nondeterminism: str | None = None,
) -> FailureReport:
    """Write the YAML and HTML files of a failing `scenario` to `output_directory`. Raises `OSError`."""

    run = target.port.run_once if target.port else target.run_example

    def run_until_failure(scenario: Scenario) -> Result:
        for _ in range(_MAX_ATTEMPTS):
            if guarantee in get_violated_guarantees(result := run(scenario)):
                break
        return result

    original_result = run_until_failure(scenario)
    violation = next((it for it in original_result.violations if it.guarantee == guarantee), None)
    if violation:
        name = f"{subject} violates {guarantee}"
        about = f"On {violation.node}, {violation.message}."
    else:
        name, about = f"{subject} fails", "".join(get_error_messages(original_result)[:1])[:_MAX_ABOUT_LENGTH]
    text = dump_scenario(replace(scenario, name=name, about=about))
    output_directory.mkdir(parents=True, exist_ok=True)
    # The file name includes the trace hash, so that a different failure does not overwrite it.
    scenario_path = output_directory / f"{guarantee}-{original_result.trace_hash[:6]}.yaml"
    scenario_path.write_text(text, encoding="utf-8")
    if target.port:  # A second real run would be slow, and differ from the one that `about` describes.
        result = replace(original_result, executed_scenario=load_scenario(scenario_path))
    else:
        result = run_until_failure(load_scenario(scenario_path))
    html_path = scenario_path.with_suffix(".html")
    html_path.write_text(render_replay(result), encoding="utf-8")
    if target.app_file:
        nondeterminism = nondeterminism or check_reproducibility(result, target.run_example)
    if result.passed and not nondeterminism:
        nondeterminism = f"seed {result.seed} does not reproduce: it failed once, and now passes"
    command = format_replay_command(scenario_path, target.app_path, target.port.path if target.port else None)
    return FailureReport(guarantee, text, scenario_path, html_path, result, command, nondeterminism)
