"""Formats a run for a terminal. Control characters in text from a scenario or a node are escaped."""

import textwrap

import click

from feedmesh.actors.host.log import escape_control_characters
from feedmesh.actors.settings import format_duration
from feedmesh.sim.findings import format_findings, format_violations
from feedmesh.sim.report.timeline import format_rows
from feedmesh.sim.result import Result

# A longer timeline would scroll the cause of a failure off the screen, so its middle is omitted.
MAX_TIMELINE_ROWS = 300

_COLOURS = {"good": "green", "warning": "yellow", "bad": "red"}
_WIDTH = 100


def format_timeline(result: Result, *, show_all_rows: bool) -> str:
    """Format the scenario's description, the timeline, and the violations that the scenario expects."""
    rows = list(format_rows(result.trace))
    if not show_all_rows and (hidden_count := len(rows) - MAX_TIMELINE_ROWS) > 0:
        half = MAX_TIMELINE_ROWS // 2
        rows[half:-half] = [(f"... {hidden_count:,} more rows: --timeline shows them all", "faint")]
    lines = [click.style(escape_control_characters(result.executed_scenario.name), bold=True)]
    lines += [*map(escape_control_characters, textwrap.wrap(result.executed_scenario.about, _WIDTH)), ""]
    lines += (
        click.style(text, _COLOURS.get(tone), bold=tone == "step", dim=tone == "faint") for text, tone in rows
    )
    if expected_violations := [
        violation
        for violation in result.violations
        if violation not in (*result.unexpected_violations, *result.other_violations)
    ]:
        lines += [
            "",
            "Expected violations:",
            *(f"  {escape_control_characters(line)}" for line in format_violations(expected_violations)),
        ]
    return "\n".join(lines) + "\n"


def format_result(result: Result) -> str:
    """Format the PASS or FAIL line, followed by the findings and the caveats."""
    if result.inconclusive_reason:
        text = escape_control_characters(f"{result.executed_scenario.name}  ({result.inconclusive_reason})")
        return f"{click.style('NOT CHECKED', 'yellow', bold=True)}  {text}"
    status = click.style("PASS", "green") if result.passed else click.style("FAIL", "red", bold=True)
    timing = f"{format_duration(round(result.simulated_seconds))} in {result.wall_seconds:.2f}s"
    details = click.style(f"(seed {result.seed}, {timing}, trace {result.trace_hash})", dim=True)
    notes = [
        f"      {line}"
        for line in (*format_findings(result), *map(escape_control_characters, result.caveats))
    ]
    return "\n".join(
        [f"{status}  {escape_control_characters(result.executed_scenario.name)}  {details}", *notes]
    )
