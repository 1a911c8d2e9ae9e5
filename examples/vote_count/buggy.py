"""A vote count. Any node accepts votes, and every node counts all of them."""

from collections import Counter

from hypothesis import strategies as st

import feedmesh

NODES = ["a", "b", "c"]


async def app(node: feedmesh.Node) -> None:
    totals = node.app_state["totals"] = {}
    async for event in node.bus.stream(kind="vote"):
        if isinstance(event, feedmesh.Gap):
            node.app_state["has_gap"] = True
        else:
            totals[event.type] = totals.get(event.type, 0) + 1


workload_strategy = st.builds(
    lambda name, choice: {"publish": {"node": name, "kind": "vote", "type": choice}},
    st.sampled_from(NODES),
    st.sampled_from(["yes", "no"]),
)


def check_result(result: feedmesh.Result) -> None:
    votes = [vote for name in NODES for vote in result.events(name, kind="vote", from_=name)]
    expected = Counter(vote.type for vote in votes)
    for name in NODES:
        state = result.get_app_state(name)
        totals = Counter(state["totals"])
        is_correct = totals <= expected if state.get("has_gap") else totals == expected
        assert is_correct, f"{name} counted {dict(totals)}, expected {dict(expected)}"
