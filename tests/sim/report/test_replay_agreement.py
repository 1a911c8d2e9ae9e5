"""A property test of the replay's data on fuzzed runs."""

from itertools import islice

import pytest

from feedmesh.sim.fuzz.search import generate_examples
from tests.sim.report.replay_checks import CHECKS, run_example

EXAMPLE_COUNT = 12


@pytest.mark.parametrize("subject", ["feedmesh", "agentx-0.55"])
def test_findings_lanes_and_rings_agree_on_fuzzed_runs(subject):
    feeds = []
    for scenario in islice(generate_examples("replay", subject), EXAMPLE_COUNT):
        run = run_example(scenario)
        for check in CHECKS:
            check(run)
        feeds += run.data.feeds

    assert any(feed.losses for feed in feeds), "no example lost an event: raise EXAMPLE_COUNT"
