"""How a step's `if` and a subscription's `*` match."""

import pytest


@pytest.mark.parametrize(
    ("condition", "value", "is_run"),
    [
        ({"v": "1.10"}, "1.10", True),
        ({"v": "1.10"}, "1.1", False),
        ({"v": "1.10"}, 1.1, True),
        ({"v": "007"}, "7", False),
        ({"v": 2}, "2", True),
        ({"v": "prod"}, 2, False),
        ({"v": 1}, True, False),
        *(("v", value, False) for value in ("false", "0", "null", "", 0)),
        ("v", "yes", True),
    ],
)
async def test_condition_compares_text(cluster, clock, condition, value, is_run):
    a = await cluster.start_node(workflows={"w": {"steps": [{"userTask": "Sign off", "if": condition}]}})
    run_id = (await a.post("/workflows/w/runs", input={"v": value})).json["runId"]
    assert (await a.get(f"/runs/{run_id}")).json["status"] == ("paused" if is_run else "completed")


async def test_wildcard_subscription_is_woken_by_any_node(cluster, clock):
    subscription = {"kinds": ["alert"], "nodes": ["*"], "agents": ["*"], "delivery": "wake"}
    b = await cluster.start_node("b")
    a = await cluster.start_node(
        follows=["b"], agents={"e": {"builtin": "echo", "subscriptions": [subscription]}}
    )
    await cluster.wait_for_convergence()
    await b.publish(kind="alert")
    await cluster.wait_for_convergence()
    assert len(a.get_events(type="task:completed")) == 1


async def test_subscription_matches_data_and_wake_message_has_ref_and_data(cluster, clock):
    subscription = {"kinds": ["build"], "data": {"status": "failed", "attempt": 2}, "delivery": "wake"}
    a = await cluster.start_node(agents={"e": {"builtin": "echo", "subscriptions": [subscription]}})
    for data in (
        None,
        {"status": "failed"},
        {"status": "ok", "attempt": 2},
        {"status": "failed", "attempt": 2},
    ):
        await a.publish(kind="build", ref="job-7", data=data)
    await cluster.wait_for_convergence()
    [trace] = (await a.get("/traces")).json["traces"]
    assert trace["originalMessage"].splitlines()[2:] == [
        "ref: job-7",
        'data: {"status":"failed","attempt":2}',
    ]
    assert len((await a.get("/agents/e/events")).json["events"]) == 1
