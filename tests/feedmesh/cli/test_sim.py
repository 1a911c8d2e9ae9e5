"""The `feedmesh sim` commands, called in this process."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from feedmesh.cli import main
from feedmesh.sim.trace import compute_trace_hash, decode_jsonl

pytestmark = pytest.mark.usefixtures("empty_directory")

FAILING_SCENARIO = (
    "nodes: [a]\nsteps:\n  - publish: {node: a, count: 2}\n  - expect: {node: a, kind: status, count: 3}\n"
)


def run_sim_command(*arguments, status=0):
    result = CliRunner().invoke(main, ["sim", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_single_run_prints_timeline_in_order():
    timeline = run_sim_command("run", "ring-overflow").stdout
    expected_fragments = [
        "partition:",
        "feed:down",
        "heal: all",
        "feed:up",
        "feed:gap",
        "status x10: event 16 .. event 25",
        "PASS",
    ]
    for fragment in expected_fragments:
        assert fragment in timeline
        timeline = timeline.partition(fragment)[2]


def test_failed_expectation_exits_1_and_reports_its_line():
    Path("wrong.yaml").write_text(FAILING_SCENARIO)
    output = run_sim_command("run", "wrong.yaml", status=1).stdout
    assert "wrong.yaml:4" in output
    assert "expected: exactly 3 events on a matching {kind: status}" in output
    assert "happened: there were 2" in output
    [report] = parse_json_lines(run_sim_command("run", "wrong.yaml", "--json", status=1))
    assert (report["passed"], report["failedExpectations"][0]["line"]) == (False, 4)


def test_json_prints_one_object_per_run_with_consecutive_seeds():
    reports = parse_json_lines(run_sim_command("run", "catch-up", "--seed", "5", "--seeds", "3", "--json"))
    assert [report["seed"] for report in reports] == [5, 6, 7]
    assert len({report["traceHash"] for report in reports}) == 3
    assert reports[0].keys() >= {"scenario", "violations", "simulatedSeconds", "wallSeconds"}


def test_trace_file_matches_reported_trace_hash():
    [report] = parse_json_lines(run_sim_command("run", "catch-up", "--json", "--trace", "trace.jsonl"))
    with Path("trace.jsonl").open("rb") as lines:
        assert compute_trace_hash(decode_jsonl(lines)) == report["traceHash"]


def test_subject_option_replaces_feedmesh_nodes_and_is_checked():
    [report] = parse_json_lines(
        run_sim_command("run", "follower-restart", "--subject", "agentx-0.55", "--json", status=1)
    )
    assert ("no-silent-loss", "a") in [(v["guarantee"], v["node"]) for v in report["violations"]]


def test_run_reports_when_no_node_is_checked():
    Path("old.yaml").write_text("{nodes: {a: {version: agentx-0.55}}, steps: []}")
    assert "no node was judged" in run_sim_command("run", "old.yaml").stdout


def test_directory_runs_all_scenarios_and_fails_if_one_fails():
    Path("wrong.yaml").write_text(FAILING_SCENARIO)
    run_sim_command("new", "mine.yaml")
    assert "1 of 2 runs passed" in run_sim_command("run", ".", status=1).stdout


def test_new_writes_template_and_schema_without_overwriting_scenario():
    run_sim_command("new", "mine.yaml")
    assert "$schema=scenario.schema.json" in Path("mine.yaml").read_text()
    assert Path("scenario.schema.json").read_text() == run_sim_command("schema").stdout
    Path("mine.yaml").write_text("my work")
    assert "File exists" in run_sim_command("new", "mine.yaml", status=2).stderr
    assert Path("mine.yaml").read_text() == "my work"


def test_list_prints_bundled_scenario_names():
    assert "ring-overflow" in run_sim_command("list").stdout.split()


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["catch-up", "missing.yaml"], "missing.yaml: no such file"),
        (["x" * 300], "File name too long"),
        ([""], "is empty"),
        (["catch-up", "--subject", "x" * 300], "must be a file or one of"),
        (["."], "contains no .yaml file"),
        (["catch-up", "--subject", "agentx"], "one of feedmesh, agentx-0.50"),
        (["catch-up", "--trace", "no/directory"], "cannot write no/directory"),
        (["--trace", "mine.yaml", "catch-up"], "is a scenario file extension"),
        (["catch-up", "--trace", "out", "--html", "./out"], "must be different files"),
        (["catch-up", "--allow-commands"], "requires --real"),
        (["catch-up", "--real", "--speed", "nan"], "--speed must be a number"),
    ],
)
def test_bad_input_exits_2_before_anything_runs(arguments, expected_error):
    result = run_sim_command("run", *arguments, status=2)
    assert expected_error in result.stderr
    assert result.stdout == ""


def test_control_characters_in_scenario_are_escaped():
    control_sequences = "\x1b]0;x\x07\x9b"
    steps = [
        {"publish": {"node": "a", "summary": control_sequences}},
        {"expect": {"node": "a", "type": control_sequences}},
    ]
    Path("evil.json").write_text(
        json.dumps({"name": control_sequences, "about": control_sequences, "nodes": ["a"], "steps": steps})
    )
    for options in ([], ["--json"]):
        assert run_sim_command("run", "evil.json", *options, status=1).stdout.replace("\n", "").isprintable()


def test_html_page_replays_first_failed_run():
    Path("wrong.yaml").write_text("name: The one that fails\n" + FAILING_SCENARIO)
    run_sim_command("run", "wrong.yaml", "catch-up", "--html", "replay.html", status=1)
    page = Path("replay.html").read_text(encoding="utf-8")
    assert "The one that fails" in page
    assert "Catch-up after a partition" not in page


def test_html_page_is_preserved_on_startup_failure_and_replaced_by_next_run():
    Path("broken.yaml").write_text("{nodes: {a: {command: [no-such-program]}}, steps: []}")
    (page := Path("replay.html")).write_text("the last page")
    run_sim_command("run", "--real", "--allow-commands", "broken.yaml", "--html", page.name, status=2)
    assert page.read_text() == "the last page"
    run_sim_command("run", "catch-up", "--html", page.name)
    assert page.read_bytes().startswith(b"<!doctype html>")
