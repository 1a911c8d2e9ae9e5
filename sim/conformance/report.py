"""Runs the rules, and formats the results as JSON and JUnit XML."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from inspect import getdoc
from typing import Literal
from xml.etree import ElementTree

import msgspec

from feedmesh.actors.host.log import escape_control_characters
from feedmesh.sim.conformance.rules import ADDITIONS, PROTOCOL, Rule
from feedmesh.sim.conformance.rules.identity import fetch_listed_agents
from feedmesh.sim.conformance.target import (
    NotCheckedError,
    NotOfferedError,
    Reply,
    RuleViolationError,
    TargetNode,
)

Outcome = Literal["passed", "failed", "not offered", "not checked"]
OUTCOMES: tuple[Outcome, ...] = ("passed", "failed", "not offered", "not checked")

_MAX_DISPLAY_CHARS = 600


class TargetUnreachableError(Exception):
    """The node is unreachable or rejects the token, so no rule can be checked."""


class AgentNotListedError(Exception):
    """The requested agent is not among those that the node lists."""


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    """The outcome of one rule. The field names are keys in the output of `feedmesh check --json`."""

    rule: str
    about: str
    outcome: Outcome
    reason: str | None = None
    request: str | None = None  # `request` and `answer` (the response) are set only for a failure
    answer: str | None = None

    def format_evidence(self) -> Iterator[str]:
        for prefix, text in ((">", self.request), ("<", self.answer)):
            yield from (f"{prefix} {escape_control_characters(line)}" for line in (text or "").splitlines())


@dataclass(frozen=True)
class Report:
    """The findings for one node. Only the `protocol` findings decide whether it passes."""

    url: str
    protocol: list[Finding]
    additions: list[Finding]  # feedmesh's optional extensions

    @property
    def passed(self) -> bool:
        return all(finding.outcome != "failed" for finding in self.protocol)

    def to_json(self) -> dict[str, object]:
        return {"url": self.url, "passed": self.passed, "rules": self.protocol, "additions": self.additions}

    def to_junit(self) -> bytes:
        root = ElementTree.Element(
            "testsuites", name=escape_control_characters(f"feedmesh check {self.url}".strip())
        )
        for name, findings in (("protocol", self.protocol), ("additions", self.additions)):
            counts = Counter(finding.outcome for finding in findings)
            skipped = counts["not offered"] + counts["not checked"]
            totals = {"tests": len(findings), "failures": counts["failed"], "errors": 0, "skipped": skipped}
            suite = ElementTree.SubElement(
                root, "testsuite", {k: str(n) for k, n in totals.items()}, name=name
            )
            for finding in findings:
                case = ElementTree.SubElement(suite, "testcase", classname=name, name=finding.rule)
                reason = escape_control_characters(finding.reason or "")  # XML forbids most of them
                if finding.outcome == "failed":
                    failure = ElementTree.SubElement(case, "failure", message=reason)
                    failure.text = "\n".join([finding.about, *finding.format_evidence()])
                elif finding.outcome != "passed":
                    ElementTree.SubElement(case, "skipped", message=f"{finding.outcome}: {reason}")
        ElementTree.indent(root)
        return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def format_outcome_counts(findings: list[Finding]) -> str:
    counts = Counter(finding.outcome for finding in findings)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome])


def get_rule_id(rule: Rule) -> str:
    """Derive the public rule id from the function's name: `check_feed_live` has the id `feed-live`."""
    return rule.__name__.removeprefix("check_").replace("_", "-")


async def check_conformance(
    target: TargetNode, on_finding: Callable[[Rule, Finding], None] = lambda *_: None
) -> Report:
    """Run every rule against `target`, and call `on_finding` after each.

    Raises `TargetUnreachableError` or `AgentNotListedError`.
    """
    await _require_access(target)
    await _require_agent(target)
    findings = []
    for rule in (*PROTOCOL, *ADDITIONS):
        findings.append(await _run_rule(rule, target))
        on_finding(rule, findings[-1])
    return Report(target.url, findings[: len(PROTOCOL)], findings[len(PROTOCOL) :])


async def _require_access(target: TargetNode) -> None:
    """Fail early on a wrong URL or token, which would otherwise fail every rule."""
    try:
        statuses = [(await target.get(path)).status for path in ("/events/recent?limit=1", "/mesh")]
    except RuleViolationError as error:
        raise TargetUnreachableError(f"cannot reach {target.url}: {error}") from None
    except NotCheckedError:
        return
    if 401 in statuses and 200 not in statuses:
        problem = "rejected the mesh token" if target.token else "needs its mesh token"
        raise TargetUnreachableError(f"{target.url} {problem} (401): set it with --token or MESH_TOKEN")


async def _require_agent(target: TargetNode) -> None:
    """Fail early on a misspelt `--agent`, which would otherwise be reported as the node's failure."""
    if target.agent and (agents := await target.run_once(fetch_listed_agents)) and target.agent not in agents:
        known = _truncate(target.redact_secrets(", ".join(map(repr, agents))))
        raise AgentNotListedError(f"{target.url} has no agent {target.agent!r}, only {known}")


async def _run_rule(rule: Rule, target: TargetNode) -> Finding:
    name, about = get_rule_id(rule), (getdoc(rule) or "").partition("\n")[0]
    try:
        await rule(target)
    except NotOfferedError as error:
        return Finding(name, about, "not offered", target.redact_secrets(str(error)))
    except NotCheckedError as error:
        return Finding(name, about, "not checked", target.redact_secrets(str(error)))
    except RuleViolationError as error:
        response = target.redact_secrets(_format_response(error.reply), is_response=True)
        texts = target.redact_secrets(str(error)), error.reply.request, response
        return Finding(name, about, "failed", *map(_truncate, texts))
    return Finding(name, about, "passed")


def _format_response(reply: Reply) -> str:
    if not reply.status:
        return "(no response)"
    header_lines = (
        f"{k}: {v}" for k, v in reply.headers.items() if k == "content-type" or k.startswith("x-")
    )
    return "\n".join([str(reply.status), *header_lines, reply.body.decode(errors="replace")]).strip()


def _truncate(text: str) -> str:
    excess_chars = len(text) - _MAX_DISPLAY_CHARS
    return text if excess_chars <= 0 else f"{text[:_MAX_DISPLAY_CHARS]}… ({excess_chars:,} more characters)"
