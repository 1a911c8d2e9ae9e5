"""Checks the systemd unit and the Prometheus alerts of docs/operating.md with those programs' own tools."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from feedmesh.actors.server.routes.metrics import METRIC_DESCRIPTIONS
from tests.dependencies import require_dependency
from tests.docs.runner import parse_blocks

PAGE = Path(__file__).parents[2] / "docs/operating.md"
FILES = {block.title: block.text for block in parse_blocks(PAGE.read_text())}

UPTIME = {"feedmesh_uptime_seconds{}": "6000+60x30"}
UPTIME_WITH_RESTART = {"feedmesh_uptime_seconds{}": "6000+60x14 5+60x15"}
GAPS = 'feedmesh_gaps_total{peer="b",reason="restarted"}'
FAILED_WRITES = "feedmesh_store_failed_writes_total{}"
PEER_UP = 'feedmesh_peer_up{peer="b"}'
PEER_OFF, PEER_OLD = (f'feedmesh_peer_state{{peer="b",state="{state}"}}' for state in ("off", "old"))

# Samples are one minute apart. Each case lists the alerts that fire at minute 20.
CASES = {
    "healthy": (UPTIME | {"up{}": "1x30", PEER_UP: "1x30", GAPS: "0x30", FAILED_WRITES: "0x30"}, []),
    "node down": ({"up{}": "1x14 0x15"}, ["FeedmeshNodeDown"]),
    "feed down": ({PEER_UP: "1x14 0x15", PEER_OFF: "0x30"}, ["FeedmeshFeedDown"]),
    "short outage": ({PEER_UP: "1x19 0 1x10"}, []),
    "feed off": ({PEER_UP: "0x30", PEER_OFF: "1x30"}, []),
    "peer with no feed": ({PEER_UP: "0x30", PEER_OLD: "1x30"}, []),
    "gap": (UPTIME | {GAPS: "0x14 1x15"}, ["FeedmeshGap"]),
    "old gap": (UPTIME | {GAPS: "0 1x29"}, []),
    "gap before the first scrape": (UPTIME | {GAPS: "_x15 1x15"}, ["FeedmeshGap"]),
    "one gap in each of two boots": (UPTIME_WITH_RESTART | {GAPS: "1x30"}, ["FeedmeshGap"]),
    "restart with no gap": (UPTIME_WITH_RESTART | {GAPS: "1x14 0x15"}, []),
    "failed write": (UPTIME | {FAILED_WRITES: "0x14 3x15"}, ["FeedmeshStoreFailing"]),
    "failed write at boot": (UPTIME_WITH_RESTART | {FAILED_WRITES: "1x30"}, ["FeedmeshStoreFailing"]),
    "no follower": ({"feedmesh_followers{}": "0x30", PEER_UP: "1x30"}, ["FeedmeshNotFollowed"]),
    "followed": ({"feedmesh_followers{}": "1x30", PEER_UP: "1x30"}, []),
    "single node": ({"feedmesh_followers{}": "0x30"}, []),
}


def run_tool(name, *arguments, directory):
    path = require_dependency(shutil.which(name), f"{name} on PATH")
    result = subprocess.run([path, *arguments], cwd=directory, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def build_rule_test(name, samples, alerts):
    labels = '{job="feedmesh",instance="a",'
    query = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "20m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
    }
    series = [{"series": key.replace("{", labels), "values": values} for key, values in samples.items()]
    return {"name": name, "interval": "1m", "input_series": series, "promql_expr_test": [query]}


def test_each_alert_fires_exactly_when_it_should(tmp_path):
    (tmp_path / "rules.yaml").write_text(FILES["feedmesh.rules.yaml"])
    tests = [build_rule_test(name, *case) for name, case in CASES.items()]
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": tests}))
    status, output = run_tool("promtool", "test", "rules", "test.json", directory=tmp_path)
    assert status == 0, output


def test_alerts_use_only_metrics_that_a_node_exports():
    assert set(re.findall(r"\bfeedmesh_(\w+)", FILES["feedmesh.rules.yaml"])) <= set(METRIC_DESCRIPTIONS)


@pytest.mark.skipif(sys.platform != "linux", reason="systemd runs only on Linux")
def test_systemd_accepts_the_unit_with_no_warning(tmp_path):
    unit = FILES["feedmesh.service"].replace("/opt/feedmesh/bin", str(Path(sys.executable).parent))
    (tmp_path / "feedmesh.service").write_text(unit)
    status, output = run_tool("systemd-analyze", "verify", "./feedmesh.service", directory=tmp_path)
    assert (status, "feedmesh.service" in output) == (0, False), output
