"""A node's OpenAPI schema and metrics match its behaviour, and the docs list every route and metric."""

import sys
from pathlib import Path

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from prometheus_client.parser import text_string_to_metric_families
from schemathesis import checks

from feedmesh.actors.server.route_table import ENDPOINTS
from feedmesh.actors.server.routes.metrics import METRIC_DESCRIPTIONS
from tests.processes.harness import API_KEY, SHORT_FEED_TIMEOUTS, NodeProcess, wait_until
from tests.processes.relay import Relay

DOCS = Path(__file__).parents[2] / "docs"
STREAMING_PATHS = ("/events", "/events/ws")
EXAMPLES_PER_OPERATION = 10
BROWSER_PATTERNS = ["/", "/web/<folder>/<name>", "/openapi.json"]
PATTERNS = [endpoint.pattern for endpoint in ENDPOINTS if endpoint.pattern != "*"] + BROWSER_PATTERNS


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with NodeProcess(
        tmp_path_factory.mktemp("schema"),
        "a",
        node={"defaultAgent": "echo"},
        agents={"echo": {"builtin": "echo", "subscriptions": [{}]}},
        workflows={"release": {"steps": [{"agent": "echo", "message": "hi"}, {"userTask": "Sign off"}]}},
    ) as node:
        yield node


@pytest.fixture(scope="module")
def schema(node):
    return schemathesis.openapi.from_dict(node.get("/openapi.json"))


def call_and_check(node, case):
    checks.load_all_checks()
    response = case.call(base_url=node.url, headers={"authorization": f"Bearer {API_KEY}"})
    check_names = ["status_code_conformance", "content_type_conformance", "response_schema_conformance"]
    case.validate_response(response, checks=checks.CHECKS.get_by_names(check_names))
    # AgentX's protocol returns 500 for a failed task. No other route may return 5xx, and none may raise.
    assert response.status_code < 500 or case.path.endswith(("/task", "/messages")), response.text
    assert "Traceback" not in node.log
    return response


def test_the_schema_is_valid_openapi_and_has_every_route(schema):
    schema.validate()
    assert len(list(schema.get_all_operations())) == len(PATTERNS)


def test_responses_to_generated_requests_match_schema(node, schema):
    for operation in (result.ok() for result in schema.get_all_operations()):
        if operation.path not in STREAMING_PATHS:

            @given(operation.as_strategy())
            @settings(
                max_examples=EXAMPLES_PER_OPERATION,
                phases=[Phase.generate],
                derandomize=True,
                database=None,
                deadline=None,
                suppress_health_check=list(HealthCheck),
            )
            def check_operation(case):
                call_and_check(node, case)

            check_operation()


def test_responses_for_existing_resources_match_schema(node, schema):
    def call(method, path, body=None, **names):
        extra = {"body": body, "media_type": "application/json"} if body else {}
        response = call_and_check(node, schema[path][method].Case(path_parameters=names, **extra))
        assert response.status_code < 300, response.text
        return response.json()

    task = call("POST", "/task", {"agent": "echo", "message": "hi"})
    call("GET", "/traces/{id}", id=task["taskId"])
    run = call("POST", "/workflows/{name}/runs", name="release")
    [created] = wait_until(lambda: node.get_events(kind="task", root=run["rootId"]))
    call("POST", "/user-tasks/{id}/submit", id=created["ref"])
    call("GET", "/runs/{id}", id=run["runId"])
    call("POST", "/reminders", {"id": "r", "title": "t", "agent": "echo", "due": "2100-01-01"})
    call("GET", "/reminders/{id}", id="r")
    call("GET", "/agents/{id}/events", id="echo")
    call("GET", "/traces")


def test_metrics_track_node_and_peer_state_and_are_documented(node, tmp_path):
    def fetch_samples():
        families = text_string_to_metric_families(node.request("GET", "/metrics").text)
        return {
            (sample.name.removeprefix("feedmesh_"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    peer_name = 'b "\\'  # must be escaped in a label value
    with NodeProcess(tmp_path, "b", events={"ringSize": 2, "history": False}) as b, Relay(b) as relay:
        node.reload(mesh={"peers": [{"name": peer_name, "url": relay.url}], "feed": SHORT_FEED_TIMEOUTS})
        wait_until(lambda: fetch_samples()["peer_up", peer_name])
        relay.cut()
        wait_until(lambda: fetch_samples()["peer_state", peer_name, "down"])
        b.publish(3)
        before = fetch_samples()
        relay.heal()
        wait_until(lambda: fetch_samples()["events_total",] >= before["events_total",] + 4)
        after = fetch_samples()
    assert (before["peer_up", peer_name], before["gaps_total", peer_name, "evicted"]) == (0, 0)
    assert (after["peer_up", peer_name], after["gaps_total", peer_name, "evicted"]) == (1, 1)
    assert after["reconnects_total", peer_name] > 0
    assert after["peer_events_total", peer_name] >= before["peer_events_total", peer_name] + 2
    assert after["store_commit_seconds_total",] > 0
    assert sys.platform != "linux" or after["process_resident_memory_bytes",] > 0
    page = (DOCS / "operating.md").read_text()
    assert [name for name in METRIC_DESCRIPTIONS if f"`{name}" not in page] == []


def test_every_route_is_documented():
    page = (DOCS / "api.md").read_text()
    assert [pattern for pattern in PATTERNS if f" {pattern}`" not in page] == []
