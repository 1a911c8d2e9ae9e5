"""A vote count. Any node accepts votes, and every node counts all of them."""

from collections import Counter

from hypothesis import strategies as st

import feedmesh

NODES = ["a", "b", "c"]


async def app(node: feedmesh.Node) -> None:
    async with node.open_consumer("vote_count", kind="vote") as consumer:
        # The consumer commits its state with its cursor, so a restart continues after the last counted vote.
        totals = consumer.state.setdefault("totals", {})
        async for event in consumer:
            if isinstance(event, feedmesh.Gap):
                consumer.state["has_gap"] = True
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
        state = result.get_consumer_state(name, "vote_count")
        totals = Counter(state["totals"])
        is_correct = totals <= expected if state.get("has_gap") else totals == expected
        assert is_correct, f"{name} counted {dict(totals)}, expected {dict(expected)}"
