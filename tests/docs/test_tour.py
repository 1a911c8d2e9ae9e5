"""Checks the tour's claims about its own scenarios against their runs."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from feedmesh.cli import main

TOUR = (Path(__file__).parents[2] / "docs/tour.md").read_text()
SCENARIOS = dict(re.findall(r'(?s)```yaml title="(.*?)"\n(.*?)```', TOUR))


@pytest.mark.parametrize(
    ("scenario", "expected_lost_count", "expected_gap_count"),
    [
        (SCENARIOS["mine.yaml"], 0, 0),
        (SCENARIOS["mine.yaml"].replace("20s", "2m"), 2, 1),
        (SCENARIOS["found.yaml"], 2, 0),  # No other feed has a gap that could be taken for the missing one.
        (SCENARIOS["found.yaml"].replace("agentx-0.55", "feedmesh"), 2, 1),
    ],
    ids=["mine", "mine with a longer wait", "found", "mended"],
)
def test_scenario_has_the_losses_and_gaps_that_the_tour_describes(
    tmp_path, scenario, expected_lost_count, expected_gap_count
):
    path = tmp_path / "scenario.yaml"
    path.write_text(scenario)
    result = json.loads(CliRunner().invoke(main, ["sim", "run", str(path), "--json"]).stdout)
    timeline = CliRunner().invoke(main, ["sim", "run", str(path)]).stdout
    assert sum(loss["count"] for loss in result["lostEvents"]) == expected_lost_count
    assert timeline.count("  feed:gap: ") == expected_gap_count
