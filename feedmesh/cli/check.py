"""`feedmesh check`: run the conformance rules against a node."""

import sys
from functools import partial
from pathlib import Path

import click
import trio

from feedmesh.actors.host.log import escape_control_characters
from feedmesh.actors.settings import SettingsError
from feedmesh.cli.output import CommandError, InvalidInputError, json_option, print_json
from feedmesh.discovery import resolve_node_address
from feedmesh.sim.conformance import (
    AgentNotListedError,
    Finding,
    Report,
    TargetNode,
    TargetUnreachableError,
    check_conformance,
)
from feedmesh.sim.conformance.report import OUTCOMES, format_outcome_counts, get_rule_id
from feedmesh.sim.conformance.rules import ADDITIONS, PROTOCOL, Rule
from feedmesh.sim.conformance.target import Reply, RuleViolationError
from feedmesh.transport import TransportError
from feedmesh.transport.http.client import HttpClient

_OUTCOME_COLOURS = {"passed": "green", "failed": "red", "not checked": "yellow"}
_OUTCOME_WIDTH = max(map(len, OUTCOMES))
_NAME_WIDTH = max(len(get_rule_id(rule)) for rule in (*PROTOCOL, *ADDITIONS))
_TOPICS = tuple(dict.fromkeys(get_rule_id(rule).partition("-")[0] for rule in PROTOCOL))


@click.command()
@click.argument("url")
@click.option("--token", metavar="TOKEN", help="The mesh token. Default: MESH_TOKEN, or the local config.")
@click.option("--read-token", metavar="TOKEN", help="A token that has only the `read` permission.")
@click.option("--api-key", metavar="KEY", help="The key of the audit API.")
@click.option("--ca", metavar="FILE", help="Certificates to trust. Default: FEEDMESH_CA, or mesh.ca.")
@click.option("--write", is_flag=True, help="Also send announcements, tasks and events, which fill the ring.")
@click.option("--agent", metavar="ID", help="The agent for --write. Default: echo, or the first on the card.")
@click.option("--heartbeats", is_flag=True, help="Also wait for a heartbeat, which takes 15 seconds.")
@click.option(
    "--restart",
    metavar="COMMAND",
    help="A shell command that restarts the node, to test cursors of its previous boot.",
)
@click.option(
    "--allow-missing",
    "allowed_missing_topics",
    type=click.Choice(_TOPICS),
    multiple=True,
    metavar="TOPIC",
    help="Accept an older node that lacks TOPIC, such as `feed`. Can be repeated.",
)
@click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Also write JUnit XML here.")
@json_option
def command(
    url: str,
    token: str | None,
    read_token: str | None,
    api_key: str | None,
    ca: str | None,
    write: bool,
    agent: str | None,
    heartbeats: bool,
    restart: str | None,
    allowed_missing_topics: tuple[str, ...],
    junit: Path | None,
    as_json: bool,
) -> None:
    """Run conformance tests against any implementation of the protocol.

    The tests are read-only unless --write is given, because announcements are delivered to people.
    """
    for option, text in (("--read-token", read_token), ("--api-key", api_key), ("--agent", agent)):
        if text and not text.strip().isprintable():
            raise InvalidInputError(f"{option} contains a line break or another non-printable character")

    async def run_checks() -> Report:
        # An empty `url` must not select the default node.
        address = resolve_node_address(url or "?", token, ca)
        async with HttpClient(ca=address.ca) as client:
            target = TargetNode(client, address.url, address.token, api_key, write, heartbeats, agent)
            target.allowed_missing_topics = allowed_missing_topics
            target.read_token = read_token
            target.restart = partial(_run_restart_command, restart) if restart else None
            _write_file(junit, b"")  # fail on an unwritable path before anything is announced
            return await (check_conformance(target) if as_json else check_conformance(target, _print_finding))

    try:
        report = trio.run(run_checks)
    except (SettingsError, TransportError, AgentNotListedError) as error:
        raise InvalidInputError(error) from None
    except TargetUnreachableError as error:
        finding = Finding("reachable", "The node responds and authorizes this client.", "failed", str(error))
        _write_file(junit, Report("", [finding], []).to_junit())
        raise CommandError(error) from None
    _write_file(junit, report.to_junit())
    if as_json:
        print_json(report.to_json())
    else:
        status_label = (
            click.style("PASS", fg="green") if report.passed else click.style("FAIL", fg="red", bold=True)
        )
        protocol_counts = format_outcome_counts(report.protocol)
        addition_counts = format_outcome_counts(report.additions)
        click.echo(f"\n{status_label}  {protocol_counts}  (additions: {addition_counts})")
    if not report.passed:
        raise SystemExit(1)


async def _run_restart_command(shell_command: str) -> None:
    # Its output goes to stderr, so that stdout contains only the report.
    process = await trio.run_process(shell_command, shell=True, stdout=sys.__stderr__, check=False)
    if process.returncode:
        raise RuleViolationError(f"--restart exited with status {process.returncode}", Reply(shell_command))


def _print_finding(rule: Rule, finding: Finding) -> None:
    if rule is ADDITIONS[0]:
        click.secho("\nfeedmesh's additions, which are not required", bold=True)
    outcome = click.style(finding.outcome.ljust(_OUTCOME_WIDTH), fg=_OUTCOME_COLOURS.get(finding.outcome))
    text = (
        finding.about
        if finding.outcome in ("passed", "failed")
        else escape_control_characters(finding.reason or "")
    )
    click.echo(f"{outcome}  {finding.rule.ljust(_NAME_WIDTH)}  {text}")
    if finding.outcome == "failed":
        for line in (escape_control_characters(finding.reason or ""), *finding.format_evidence()):
            click.echo(f"{'':{_OUTCOME_WIDTH}}  {line}")


def _write_file(path: Path | None, data: bytes) -> None:
    try:
        if path:
            path.write_bytes(data)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None
