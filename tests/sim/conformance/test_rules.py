"""The conformance rules, against nodes on the simulated network."""

from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import pytest
import trio

from feedmesh.actors.history import History
from feedmesh.actors.ring import Ring
from feedmesh.sim.conformance import TargetNode, TargetUnreachableError, check_conformance
from feedmesh.sim.conformance.report import get_rule_id
from feedmesh.sim.conformance.rules import ADDITIONS, PROTOCOL
from feedmesh.sim.models import create_node
from feedmesh.transport import Response
from feedmesh.transport.memory import Network, Observer
from tests.actors.cluster import API_KEY, LOOPBACK_URL, TOKEN
from tests.sim.conformance.rule_mutants import (
    RECENT_PATH,
    RULE_MUTANTS,
    MutatingClient,
    RuleMutant,
    mutate_response,
    rewrite_chunks,
    update_events,
)

AGENTS = {"echo": {"builtin": "echo", "subscriptions": [{"kinds": ["announce"]}]}}
READ_TOKEN = "viewer-token"
RULE_IDS = [get_rule_id(rule) for rule in (*PROTOCOL, *ADDITIONS)]


def get_rules_by_prefix(*prefixes):
    return {rule for rule in RULE_IDS if rule.startswith(prefixes)}


@pytest.fixture
def start_node(cluster, monkeypatch):
    """Return a function that starts node `a`, with one event from its peer `b` in its ring."""

    async def start_node(version="feedmesh", **config):
        peer = await cluster.start_node("b")
        monkeypatch.setattr("tests.actors.cluster.Node", partial(create_node, version))
        viewer = {"name": "viewer", "token": READ_TOKEN, "permissions": ["read"]}
        config.setdefault("auth", {"token": TOKEN, "tokens": [viewer]})
        node = await cluster.start_node("a", follows=["b"], agents=AGENTS, **config)
        await peer.publish()
        await cluster.wait_for_convergence()
        return node

    return start_node


def make_target(client, url=LOOPBACK_URL):
    return TargetNode(client, url, TOKEN, API_KEY, write=True, heartbeats=True, read_token=READ_TOKEN)


def make_remote_target(cluster):
    return make_target(cluster.remote_client, Network.get_url("a"))


def get_rules_by_outcome(outcome, report):
    return {f.rule for f in (*report.protocol, *report.additions) if f.outcome == outcome}


async def test_feedmesh_passes_every_rule(clock, start_node):
    report = await check_conformance(make_target((await start_node()).host.client))
    assert get_rules_by_outcome("passed", report) == set(RULE_IDS) - {"resume-restarted"}
    assert report.passed


async def test_feedmesh_passes_from_another_machine_too(clock, start_node, cluster):
    await start_node()
    assert get_rules_by_outcome("passed", await check_conformance(make_remote_target(cluster))) == set(
        RULE_IDS
    ) - {"access-proxy", "resume-restarted"}


_NOT_IN_055 = get_rules_by_prefix(
    "audit", "resume", "websocket", "recent-root", "mesh-feed-state", "metrics", "openapi"
)
_NOT_IN_055 |= {"access-legacy", "access-challenge"}
_NOT_IN_054 = _NOT_IN_055 | get_rules_by_prefix("feed", "access-feed")
_NOT_IN_050 = _NOT_IN_054 | get_rules_by_prefix("recent", "envelope", "root", "task-events", "announce-held")
_NOT_IN_050 |= {"legacy-frames", "access-recent", "access-token", "access-proxy", "access-origin"}
_NOT_IN_050 |= {"access-fetch-site"}


@pytest.mark.parametrize(
    ("version", "not_offered", "not_checked"),
    [
        ("agentx-0.55", _NOT_IN_055, {"access-proxy"}),
        ("agentx-0.54", _NOT_IN_054, {"access-proxy", "recent-origin"}),
        ("agentx-0.50", _NOT_IN_050, set()),
    ],
    ids=["0.55", "0.54", "0.50"],
)
async def test_agentx_model_passes_every_rule_that_its_version_offers(
    clock, start_node, cluster, version, not_offered, not_checked
):
    await start_node(version)
    target = make_remote_target(cluster)
    target.allowed_missing_topics, target.read_token = ["feed"], None
    report = await check_conformance(target)
    assert get_rules_by_outcome("failed", report) == set()
    assert get_rules_by_outcome("not offered", report) == not_offered
    assert get_rules_by_outcome("not checked", report) == not_checked | {"access-permissions"}


async def test_agentx_does_not_fail_for_trusting_loopback(clock, start_node):
    target = make_target((await start_node("agentx-0.55")).host.client)
    target.read_token = None
    report = await check_conformance(target)
    assert get_rules_by_outcome("failed", report) == set()
    assert "access-recent" in get_rules_by_outcome("not checked", report)
    assert "access-proxy" in get_rules_by_outcome("not offered", report)


async def test_node_that_accepts_unauthenticated_clients_fails_if_token_is_given(clock, start_node, cluster):
    await start_node("agentx-0.55", auth={"token": None})
    target = make_remote_target(cluster)
    assert {"access-recent", "access-feed"} <= get_rules_by_outcome("failed", await check_conformance(target))
    assert (
        await check_conformance(TargetNode(target.client, target.url))
    ).passed  # without --token, no auth is allowed


@pytest.mark.parametrize("rule", [rule for rule in RULE_IDS if rule != "resume-restarted"])
async def test_each_rule_detects_its_mutant(clock, start_node, rule):
    mutant = RULE_MUTANTS[rule]
    report = await check_conformance(make_target(MutatingClient((await start_node()).host.client, mutant)))
    assert get_rules_by_outcome("failed", report) == {rule, *mutant.also_fails}
    [finding] = (f for f in (*report.protocol, *report.additions) if f.rule == rule)
    assert finding.request.startswith(("GET /", "POST /"))
    assert finding.answer[:3].isdigit()
    assert report.passed == (finding in report.additions and not mutant.also_fails)


@pytest.mark.parametrize(
    "variant",
    [
        mutate_response(
            "/mesh/announce",
            lambda call: len(call.body["text"]) > 280,
            lambda call: call.response["event"].update(summary=call.body["text"][:280]),
        ),
        mutate_response(
            RECENT_PATH, lambda call: call.query.get("since") == "neither", lambda c: c.response.pop("gap")
        ),
        RuleMutant(RECENT_PATH, on_response=lambda call: call.response.setdefault("gap", False)),
        RuleMutant("/agents/echo/events", on_response=lambda call: call.response.update(subscriptions=[{}])),
        update_events(RECENT_PATH, later="a field of a later version"),
        update_events(RECENT_PATH, lambda event: event["type"] == "task:started", summary="working"),
        rewrite_chunks("/events", rb"(?s)event: status\n(data: [^\n]*A test by.*)", rb"\g<0>event: log\n\1"),
    ],
    ids=[
        *("uncut summary", "invalid since", "gap false", "subscriptions listed", "unknown field"),
        *("other task summary", "log frames"),
    ],
)
async def test_documented_variants_of_agentx_behaviour_pass(clock, start_node, variant):
    assert (
        get_rules_by_outcome(
            "failed",
            await check_conformance(make_target(MutatingClient((await start_node()).host.client, variant))),
        )
        == set()
    )


async def test_check_is_read_only_without_write_option(clock, start_node, monkeypatch):
    node = await start_node()
    methods = set()
    monkeypatch.setattr(Observer, "on_request_sent", lambda _, call: methods.add(call.method))
    start_time = trio.current_time()
    report = await check_conformance(TargetNode(node.host.client, LOOPBACK_URL, TOKEN, API_KEY))
    assert methods == {"GET", "WEBSOCKET"}
    assert trio.current_time() - start_time < 5  # no heartbeat was waited for
    assert report.passed
    assert get_rules_by_prefix("announce", "root", "feed-heartbeat") <= get_rules_by_outcome(
        "not checked", report
    )


async def test_writing_makes_three_announcements(clock, start_node):
    node = await start_node()
    await check_conformance(make_target(node.host.client))
    assert len(node.get_events(kind="announce")) == 3


@pytest.mark.parametrize("ring_size", [3, 30, 300])
async def test_concurrent_publishing_causes_no_rule_failure(clock, start_node, cluster, ring_size):
    node = await start_node(events={"ringSize": ring_size})

    async def publish_continuously():
        for _ in range(500):
            await node.publish(kind="announce")
            await trio.sleep(0.013)

    cluster.nursery.start_soon(publish_continuously)
    target = make_remote_target(cluster)
    target.heartbeats = False
    assert get_rules_by_outcome("failed", await check_conformance(target)) == set()


async def test_missing_token_or_closed_port_raises_target_unreachable_error(clock, start_node, cluster):
    await start_node()
    with pytest.raises(TargetUnreachableError, match="needs its mesh token"):
        await check_conformance(TargetNode(cluster.remote_client, Network.get_url("a")))
    with pytest.raises(TargetUnreachableError, match="connection refused"):
        await check_conformance(TargetNode(cluster.remote_client, Network.get_url("nobody")))


async def test_server_without_node_routes_fails(clock, cluster):
    await cluster.serve_routes("a", {})
    report = await check_conformance(make_remote_target(cluster))
    assert not report.passed
    assert get_rules_by_outcome("passed", report) == set()


@pytest.mark.parametrize("body", [b"", b"null", b"[1]", b'{"events": [1]}', b"\xff\x00\x1b[2J<html>", None])
async def test_malformed_response_is_reported_as_text_without_secrets(clock, cluster, body):
    async def send_malformed_response(request):
        return Response(200, {}, request.headers.get("authorization", "").encode() if body is None else body)

    patterns = ("/<a>", "/<a>/<b>", "/<a>/<b>/<c>")
    await cluster.serve_routes(
        "a", {f"{method} {path}": send_malformed_response for method in ("GET", "POST") for path in patterns}
    )
    report = await check_conformance(make_remote_target(cluster))
    junit = report.to_junit()
    assert (
        len(ElementTree.fromstring(junit).findall("*/testcase/failure"))
        == len(get_rules_by_outcome("failed", report))
        > 30
    )
    assert TOKEN not in f"{junit}{report.to_json()}"
    assert API_KEY not in f"{junit}{report.to_json()}"


async def test_node_without_feed_fails_unless_allowed(clock, start_node, cluster):
    await start_node("agentx-0.54")
    report = await check_conformance(replace(make_remote_target(cluster), read_token=None))
    assert get_rules_by_outcome("failed", report) == {"feed-header"}
    assert not report.passed


@pytest.mark.parametrize("keeps_boot_id", [False, True])
async def test_restart_detects_constant_boot_id(clock, start_node, cluster, monkeypatch, keeps_boot_id):
    if keeps_boot_id:
        initialize = Ring.__init__
        monkeypatch.setattr(
            Ring, "__init__", lambda ring, name, _, *rest: initialize(ring, name, "0" * 12, *rest)
        )
    node = await start_node()

    async def restart_node():
        await node.restart()

    target = TargetNode(cluster.remote_client, Network.get_url("a"), TOKEN, restart=restart_node)
    await trio.sleep(1)
    report = await check_conformance(target)
    assert "resume-restarted" in get_rules_by_outcome("failed" if keeps_boot_id else "passed", report)
    assert report.passed != keeps_boot_id


@pytest.mark.parametrize("skips_stored_events", [False, True])
async def test_restart_tests_node_with_history(clock, start_node, cluster, monkeypatch, skips_stored_events):
    node = await start_node(events={"history": True})

    async def restart_node():
        await node.restart()
        if skips_stored_events:
            monkeypatch.setattr(History, "resolve_cursor", lambda history, *_: history.cursor)

    target = replace(make_remote_target(cluster), restart=restart_node)
    await trio.sleep(1)
    report = await check_conformance(target)
    assert "resume-restarted" in get_rules_by_outcome("failed" if skips_stored_events else "passed", report)
    assert report.passed != skips_stored_events


def test_short_secret_is_redacted_without_garbling_text():
    target = TargetNode(None, "", token="t")
    assert target.redact_secrets("the status\nauthorization: Bearer t") == (
        "the status\nauthorization: Bearer <token>"
    )
    assert target.redact_secrets('{"text": "t"}', is_response=True) == '{"text": "<token>"}'
