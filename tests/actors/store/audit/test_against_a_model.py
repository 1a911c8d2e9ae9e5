"""Compares audit queries, with every combination of filters, against a linear search of a list.

The bucket size and thresholds are reduced, so that a short log has full buckets, partial buckets and
unindexed events.
"""

import random
from collections import Counter
from itertools import combinations

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from feedmesh.actors.events.timestamps import format_timestamp, seconds_to_ms
from feedmesh.actors.store.audit import index, maintenance
from feedmesh.actors.store.store import STORE_RETRY_INTERVAL_S
from tests.actors.cluster import open_cluster
from tests.actors.store.audit.api_helpers import count_events, list_events, send_post

VALUES = {
    "category": ["tool", "skill"],
    "event": ["tool.start", "skill.invoke", "system.profile_sync_reconciled"],
    "source": ["hook", "cli"],
    "status": ["ok", "skipped"],
    "agentId": ["x", "y", "", None],
    "taskId": ["x", "t", None],
    "sessionId": ["x", "s", None],
    "dataField": ["x", "f", None],
}
COUNT_FILTERS = ["category", "source", "agentId", "taskId", "sessionId", "since", "until"]
LIST_FILTERS = [*COUNT_FILTERS, "event", "status", "dataField", "before"]

ACTIONS = st.one_of(
    st.tuples(st.just("write_events"), st.integers(1, 40)),
    st.tuples(st.just("write_events"), st.integers(1, 3)),
    st.tuples(st.just("advance_time"), st.sampled_from([0.001, 1, 20])),
    st.tuples(st.just("skew_clock"), st.sampled_from([-30, -1, -0.001, 30])),
    st.tuples(st.sampled_from(["fail_write", "apply_retention"]), st.integers(1, 30)),
    st.tuples(st.just("restart_node"), st.booleans()),
)


@pytest.fixture(autouse=True, scope="module")
def _use_tiny_buckets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "BUCKET_SIZE", 8)
        patch.setattr(maintenance, "MIN_EVENTS_TO_INDEX", 5)
        patch.setattr(maintenance, "DELETE_BATCH_SIZE", 7)
        yield


def list_subsets(names):
    return [subset for size in range(len(names) + 1) for subset in combinations(names, size)]


def matches_query(event, query):
    flattened = event | {"dataField": event.get("data", {}).get("field")}
    return query.get("since", "") <= event["createdAt"] <= query.get("until", "~") and all(
        flattened.get(name) == query[name] for name in VALUES if query.get(name)
    )


class Model:
    """The expected contents of the log, with one method for each action in `ACTIONS`.

    Ids and timestamps come from the node. All other fields come from the requests that the model sent.
    """

    def __init__(self, node, rng):
        self.node, self.rng, self.events = node, rng, []

    def generate_event(self):
        event = {name: value for name in VALUES if (value := self.rng.choice(VALUES[name])) is not None}
        return event | ({"data": {"field": event.pop("dataField")}} if "dataField" in event else {})

    def get_timestamp(self, ago_s=0):
        return format_timestamp(seconds_to_ms(self.node.node.runtime.now() - ago_s))

    async def sync_system_events(self):
        known = {event["id"] for event in self.events}
        stored = await list_events(self.node, limit=1000)
        self.events += [e for e in reversed(stored) if e["category"] == "system" and e["id"] not in known]

    async def write_events(self, count):
        sent = [self.generate_event() for _ in range(count)]
        now = self.get_timestamp()
        assert (await send_post(self.node, {"events": sent}, "/batch")).status == 201
        stored = reversed(await list_events(self.node, limit=count))
        self.events += [
            e | {"id": stored_event["id"], "createdAt": now}
            for e, stored_event in zip(sent, stored, strict=True)
        ]

    async def advance_time(self, seconds):
        await trio.sleep(seconds)

    async def skew_clock(self, seconds):
        self.node.skew_s += seconds

    async def fail_write(self, count):
        self.node.database.full = True
        assert (
            await send_post(self.node, {"events": [self.generate_event() for _ in range(count)]}, "/batch")
        ).status == 503
        self.node.database.full = False
        await trio.sleep(STORE_RETRY_INTERVAL_S + 1)
        await self.sync_system_events()

    async def apply_retention(self, retention_s):
        await trio.sleep(STORE_RETRY_INTERVAL_S + 1)
        await self.node.reload(audit={"retention": f"{retention_s}s"})
        await trio.sleep(maintenance.WRITE_IDLE_TIMEOUT_S)
        oldest = self.get_timestamp(retention_s)
        await trio.sleep(0.1)
        await self.node.reload(audit={})
        self.events = [event for event in self.events if event["createdAt"] >= oldest]

    async def restart_node(self, crash):
        await self.node.restart(crash=crash)
        await self.sync_system_events()

    def generate_query(self, names):
        """Build a query on the filters `names`. Most copy one event's values, so that many filters can match."""
        sample_event, times = self.rng.choice(self.events), [event["createdAt"] for event in self.events]
        values = {name: self.rng.choice([v for v in VALUES[name] if v is not None]) for name in VALUES}
        if self.rng.random() < 0.8:
            values |= {name: sample_event[name] for name in VALUES if name in sample_event}
        since, until = sorted(self.rng.choices(times, k=2), reverse=self.rng.random() < 0.1)
        values |= {"since": since, "until": until, "before": self.rng.choice(self.events)["id"]}
        return {name: values[name] for name in names}

    async def check_list(self, names):
        query, limit = self.generate_query(names), self.rng.choice([1, 3, 10, 1000])
        ids = [event["id"] for event in self.events]
        older = self.events[: ids.index(query["before"])] if "before" in query else self.events
        expected = [event for event in reversed(older) if matches_query(event, query)][:limit]
        assert await list_events(self.node, limit=limit, **query) == expected, query

    async def check_counts(self, names):
        query = self.generate_query(names)
        expected = Counter(event["event"] for event in self.events if matches_query(event, query))
        expected_sorted = sorted(expected.items(), key=lambda pair: (-pair[1], pair[0]))
        assert await count_events(self.node, **query) == expected_sorted, query


def run_actions(actions, rng, list_filters, count_filters):
    async def main():
        async with open_cluster() as cluster:
            model = Model(await cluster.start_node(), rng)
            await model.sync_system_events()
            for action, argument in [*actions, ("write_events", 3)]:
                await getattr(model, action)(argument)
            for names in list_filters:
                await model.check_list(names)
            for names in count_filters:
                await model.check_counts(names)

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


@settings(max_examples=50)
@given(st.lists(ACTIONS, min_size=8, max_size=25), st.integers())
def test_reads_agree_with_the_model_across_restarts_failures_retention_and_clock_changes(actions, seed):
    rng = random.Random(seed)
    small_subsets = [names for names in list_subsets(LIST_FILTERS) if len(names) <= 3]
    basic_filters = [(), ("agentId",), ("since", "until"), ("agentId", "since")]
    list_filters, count_filters = rng.sample(small_subsets, 12), rng.sample(list_subsets(COUNT_FILTERS), 6)
    run_actions(actions, rng, basic_filters + list_filters, basic_filters + count_filters)


def test_every_combination_of_filters_agrees_with_the_model():
    base_actions = [
        ("write_events", 30),
        ("advance_time", 5),
        ("write_events", 7),
        ("skew_clock", -3),
        ("write_events", 40),
        ("advance_time", 1),
        ("fail_write", 9),
    ]
    actions = [*base_actions, ("restart_node", True), *base_actions, ("apply_retention", 42), *base_actions]
    run_actions(actions, random.Random(1), list_subsets(LIST_FILTERS), list_subsets(COUNT_FILTERS) * 3)
