"""`feedmesh check`, over real HTTP."""

import json
import socket
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from feedmesh.cli import main
from tests.processes.harness import API_KEY, TOKEN, NodeProcess


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with NodeProcess(tmp_path_factory.mktemp("check"), "a", agents={"echo": {"builtin": "echo"}}) as node:
        yield node


def run_check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)])


def test_a_real_node_passes_and_the_json_and_junit_agree(node, tmp_path):
    junit = tmp_path / "report.xml"
    result = run_check(
        node.url, "--token", TOKEN, "--api-key", API_KEY, "--write", "--json", "--junit", junit
    )
    report = json.loads(result.stdout)
    findings = report["rules"] + report["additions"]
    assert (result.exit_code, report["passed"]) == (0, True)
    assert {finding["outcome"] for finding in findings} == {"passed", "not checked"}
    cases = ElementTree.parse(junit).findall("testsuite/testcase")
    assert [(case.get("name"), len(case)) for case in cases] == [
        (finding["rule"], int(finding["outcome"] != "passed")) for finding in findings
    ]


def test_failure_shows_request_and_response_and_exits_1(node):
    result = run_check(node.url + "/no/such/prefix", "--token", TOKEN)
    assert result.exit_code == 1
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[0].startswith("failed agent-card")
    assert lines[1:5] == [
        "the status is 404, not 200",
        "> GET /.well-known/agent-card.json",
        "> authorization: Bearer <token>",
        "< 404",
    ]
    assert lines[-1].startswith("FAIL")


def test_invalid_arguments_are_rejected_before_any_write(node, tmp_path):
    before = node.get_events(kind="announce")
    unwritable = run_check(node.url, "--write", "--junit", tmp_path / "missing" / "report.xml")
    assert (unwritable.exit_code, "cannot write" in unwritable.stderr) == (2, True)
    misspelt = run_check(node.url, "--write", "--agent", "ecko")
    assert (misspelt.exit_code, "has no agent 'ecko', only 'echo'" in misspelt.stderr) == (2, True)
    assert run_check(node.url, "--write", "--api-key", "two\nlines").exit_code == 2
    assert node.get_events(kind="announce") == before
    assert run_check("ftp://127.0.0.1").exit_code == 2


def test_closed_port_reports_one_error_line_and_one_junit_failure(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = run_check(f"127.0.0.1:{closed.getsockname()[1]}", "--junit", tmp_path / "report.xml")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.endswith(": connection refused\n")
    assert len(ElementTree.parse(tmp_path / "report.xml").findall("*/testcase/failure")) == 1
