"""Tests of the `token-needed` guarantee with tokens that have only some permissions."""

from itertools import islice

from msgspec.structs import replace

from feedmesh.actors.server.access import AccessControl
from feedmesh.actors.settings.permissions import ALL_PERMISSIONS
from feedmesh.sim.fuzz.search import generate_examples, get_violated_guarantees
from feedmesh.sim.run import simulate
from tests.sim.scenario_helpers import run_passing, run_yaml

SCENARIO = """
nodes:
  a:
    auth: {tokens: [{name: viewer, token: viewer-token, permissions: [read]}]}
    mesh: {peers: [{name: b, token: peer-token}]}
  b:
    mesh: {peers: [{name: a, token: peer-token}]}
steps:
  - request: {node: a, from: outside, path: /events/recent, token: viewer-token}
  - request: {node: a, from: outside, path: /traces, token: viewer-token, status: STATUS}
  - request: {node: a, from: b, path: /traces, token: peer-token}
  - request: {node: a, from: b, method: POST, path: /reload, token: peer-token, status: STATUS}
  - request: {node: a, method: POST, path: /reload}
"""


def test_node_that_enforces_permissions_passes():
    run_passing(SCENARIO.replace("STATUS", "403"))


def test_node_that_ignores_permissions_violates_token_needed(monkeypatch):
    monkeypatch.setattr(AccessControl, "is_allowed", lambda self, request, access: True)
    result = run_yaml(SCENARIO.replace("STATUS", "200"))
    assert {violation.guarantee for violation in result.violations} == {"token-needed"}


def test_fuzzer_detects_node_that_grants_every_permission_to_any_valid_token(monkeypatch):
    original = AccessControl.identify_caller

    def grant_all_permissions(self, request):
        caller = original(self, request)
        return replace(caller, permissions=ALL_PERMISSIONS) if caller.has_valid_token else caller

    monkeypatch.setattr(AccessControl, "identify_caller", grant_all_permissions)
    examples = (
        example
        for example in islice(generate_examples("permissions"), 100)
        if any(getattr(step, "status", None) == 403 for step in example.steps)
    )
    assert any("token-needed" in get_violated_guarantees(simulate(example)) for example in examples)


def test_peer_without_read_permission_is_an_expected_outage():
    run_passing("""
        nodes:
          a: {mesh: {peers: [{name: b, token: peer-token, permissions: [publish]}]}}
          b: {mesh: {peers: [{name: a, token: peer-token}]}}
        steps: [wait: 2m]
    """)


def test_peer_with_unlisted_name_is_not_expected_to_wake_agent():
    run_passing("""
        nodes:
          a: {agents: {x: {subscriptions: [{kinds: [status], nodes: [renamed], delivery: wake}]}}}
          b: {node: {name: renamed}}
        steps: [wait: 5s, publish: {node: b}, wait: 2m]
    """)
