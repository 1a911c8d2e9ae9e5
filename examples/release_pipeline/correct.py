"""A release pipeline: `a` builds, `b` is staging and `c` is production.

Version 2 of the app adds previews, which only staging may run. Nodes are upgraded one at a time, in any order.
"""

import trio
from hypothesis import strategies as st

import feedmesh

BUILDER, STAGING, PRODUCTION = "a", "b", "c"
ANNOUNCE_INTERVAL_S = 20


async def app(node: feedmesh.Node) -> None:
    version = node.app_state["version"] = node.app_settings.get("version", 1)
    if node.name == BUILDER:
        await run_builder(node, version)
    else:
        await (run_deployer_v1 if version == 1 else run_deployer_v2)(node)


async def run_builder(node: feedmesh.Node, version: int) -> None:
    """Announce the latest builds repeatedly, so that a deployer recovers from a crash or a gap."""
    builds = node.app_state["builds"] = {}

    def handle_request(event: feedmesh.Envelope) -> None:
        if event.type == "release:request":
            channel = "preview" if event.summary.endswith("-preview") else "stable"
            if channel == "stable" or version >= 2:
                builds[channel] = event.summary

    node.bus.subscribe(handle_request)
    while True:
        if "stable" in builds:
            node.bus.publish("release", "release:built", builds["stable"])
        if "preview" in builds:
            # Version 1 ignores a field that it does not know, so a new meaning needs a new type.
            node.bus.publish("release", "release:preview", builds["preview"])
        await trio.sleep(ANNOUNCE_INTERVAL_S)


async def run_deployer_v1(node: feedmesh.Node) -> None:
    async for event in node.bus.stream(type="release:built"):
        if not isinstance(event, feedmesh.Gap):  # The next announcement replaces any that were missed.
            node.app_state["stable"] = event.summary


async def run_deployer_v2(node: feedmesh.Node) -> None:
    async for event in node.bus.stream(kind="release"):
        if event.type == "release:built":
            node.app_state["stable"] = event.summary
        elif event.type == "release:preview" and node.name == STAGING:
            node.app_state["preview"] = event.summary


release_requests = st.builds(
    lambda number, suffix: {
        "publish": {
            "node": BUILDER,
            "kind": "release",
            "type": "release:request",
            "summary": f"v{number}{suffix}",
        }
    },
    st.integers(1, 99),
    st.sampled_from(["", "-preview"]),
)
upgrades_and_rollbacks = st.builds(
    lambda name, version: {"restart": {"node": name, "set": {"app": {"version": version}}}},
    st.sampled_from([BUILDER, STAGING, PRODUCTION]),
    st.sampled_from([2, 1]),
)
workload_strategy = release_requests | upgrades_and_rollbacks


def check_invariant(snapshot: feedmesh.Snapshot) -> None:
    release = snapshot.get_app_state(PRODUCTION).get("stable", "")
    assert not release.endswith("-preview"), f"production runs {release}"


def check_result(result: feedmesh.Result) -> None:
    if expected := result.get_app_state(BUILDER)["builds"].get("stable"):
        for name in (STAGING, PRODUCTION):
            assert result.get_app_state(name).get("stable") == expected, f"{name} does not run {expected}"
