"""An event's `data`: its validation, and its path from a publisher to a follower."""

import json

import pytest

from feedmesh.actors.events.data import MAX_DATA_BYTES, MAX_DATA_DEPTH
from feedmesh.actors.events.decoding import decode_envelope
from feedmesh.actors.events.envelope import Draft, convert_to_drafts
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario.load import parse_scenario
from feedmesh.sim.trace.views import TraceView

FIELDS = {"kind": "k", "type": "t", "summary": "s"}
ENVELOPE_FIELDS = FIELDS | {"id": "1", "rootId": "1", "node": "b", "at": "2027-01-02T09:00:01.204Z"}


def build_nested_data(depth):
    return {"a": build_nested_data(depth - 1)} if depth > 1 else {}


def build_sized_data(size):
    return {"a": "x" * (size - len('{"a":""}'))}


@pytest.mark.parametrize(
    "data",
    [
        *([1], "text", {"a": float("nan")}, {"a": b"x"}, {"a": {1}}, {"a": "\ud800"}),
        *(build_sized_data(MAX_DATA_BYTES + 1), build_nested_data(MAX_DATA_DEPTH + 1)),
    ],
)
def test_invalid_data_is_rejected_in_single_and_batch_publish(data):
    with pytest.raises(ValueError, match="data"):
        Draft(**FIELDS, data=data)
    with pytest.raises(ValueError, match="data"):
        convert_to_drafts([FIELDS | {"data": data}])


@pytest.mark.parametrize(
    "data", [{}, {"a": 2**70}, build_sized_data(MAX_DATA_BYTES), build_nested_data(MAX_DATA_DEPTH)]
)
def test_data_at_limits_is_copied_by_publisher_and_accepted_by_follower(data):
    [draft] = convert_to_drafts([FIELDS | {"data": data}])
    assert draft.data == data
    assert draft.data is not data
    envelope = decode_envelope(json.dumps(ENVELOPE_FIELDS | {"data": data}, indent=1).encode())
    assert envelope.data == data
    assert envelope in {envelope}


def test_peer_data_is_ignored_if_not_an_object_and_malformed_if_too_large():
    assert decode_envelope(json.dumps(ENVELOPE_FIELDS | {"data": 5}).encode()).data is None
    oversized = ENVELOPE_FIELDS | {"data": build_sized_data(MAX_DATA_BYTES + 1)}
    assert decode_envelope(json.dumps(oversized).encode()) is None


def test_data_reaches_feedmesh_follower_and_agentx_drops_it():
    scenario = b"""
    nodes: {a: , b: , c: {version: agentx-0.55}}
    steps: [publish: {node: b, data: {text: "50%d\\n\\nid: 1"}}, wait: 1s, stop: b, wait: 1m]
    """
    machines = TraceView(simulate(parse_scenario(scenario, "scenario")).trace).machines
    events = {node: {entry.event.type: entry.event for entry in machines[node].bus} for node in "ac"}
    assert events["a"]["status"].data == {"text": "50%d\n\nid: 1"}
    assert events["c"]["status"].data is None
    assert (
        next(entry.event.data for entry in machines["a"].own_entries if entry.event.type == "feed:down")[
            "peer"
        ]
        == "b"
    )
