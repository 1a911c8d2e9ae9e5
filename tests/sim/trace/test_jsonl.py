"""JSON Lines encoding of traces, and the trace hash."""

from dataclasses import replace

import msgspec
import pytest

from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import load_scenario
from feedmesh.sim.trace import PRIVATE_MARKER, compute_trace_hash, decode_jsonl, encode_jsonl, records

SCENARIO = load_scenario(
    {
        "nodes": ["a", "b"],
        "defaults": {
            "auth": {
                "token": "s3cret",
                "tokens": [{"name": "viewer", "token": "s3cret-viewer", "permissions": ["read"]}],
            }
        },
        "steps": [
            {"degrade": {"from": "a", "to": "b", "slice": 7}},
            {"startReader": "b"},
            {"injectFrame": {"from": "a", "to": "b", "frame": "foreign"}},
            {"announce": {"node": "b", "text": "☕" * 20}},
            {"configure": {"node": "a", "set": {"events": {"ringSize": 3}}}},
            {"skew": {"node": "a", "by": "1h"}},
            {"pause": {"node": "a", "duration": "1s"}},
            {"diskFault": {"node": "a", "latency": "1s"}},
            {"audit": "b"},
            {"request": {"node": "b", "from": "outside", "path": "/mesh", "token": "mesh"}},
            {"backup": "b"},
            {"restore": "b"},
        ],
    }
)


@pytest.fixture(scope="module")
def trace():
    return simulate(SCENARIO).trace


def test_trace_round_trips_through_jsonl_with_split_multibyte_characters(trace):
    decoded = decode_jsonl(encode_jsonl(trace))
    assert {type(record) for record in decoded} == set(records.Record.__args__)
    assert list(encode_jsonl(decoded)) == list(encode_jsonl(trace))
    assert compute_trace_hash(decoded) == compute_trace_hash(trace)
    chunks = [
        [record.data for record in variant if isinstance(record, records.Delivered)]
        for variant in (trace, decoded)
    ]
    assert chunks[0] == chunks[1]


def test_sse_frames_are_plain_text_in_jsonl(trace):
    assert b": feed b" in b"".join(encode_jsonl(trace))


def test_trace_contains_no_token(trace):
    text = b"".join(encode_jsonl(trace)).decode()
    assert "s3cret" not in text
    assert f"{PRIVATE_MARKER}-key" not in text


def test_different_traces_have_different_hashes(trace):
    others = [trace[:-1], [*trace[:-2], *trace[:-3:-1]], simulate(replace(SCENARIO, seed=2)).trace]
    assert len({compute_trace_hash(variant) for variant in (trace, *others)}) == 4


@pytest.mark.parametrize(
    "line", [b"nonsense", b"[]", b'{"record": "moved", "t": 1}', b'{"record": "logged"}']
)
def test_invalid_line_is_rejected(line):
    with pytest.raises(msgspec.MsgspecError):
        decode_jsonl([line])


def test_trace_hash_covers_integers_of_over_64_bits():
    first, second = (
        simulate({"nodes": ["a"], "steps": [{"publish": {"node": "a", "data": {"n": 2**70 + n}}}]})
        for n in (0, 1)
    )
    assert compute_trace_hash(first.trace) != compute_trace_hash(second.trace)
