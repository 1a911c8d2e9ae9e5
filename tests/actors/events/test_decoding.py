"""Tests for decoding untrusted JSON and normalizing envelope fields."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedmesh.actors.events.decoding import MAX_NESTING, decode_envelope, decode_json
from feedmesh.actors.events.envelope import (
    Draft,
    are_summaries_normalized,
    convert_to_drafts,
    normalize_summary,
)
from feedmesh.actors.events.nesting import iter_structure
from feedmesh.actors.events.stepwise_decoding import decode_json_in_steps
from feedmesh.actors.events.timestamps import normalize_timestamp

VALID_FIELDS = {
    "id": "1",
    "node": "b",
    "kind": "k",
    "type": "t",
    "at": "2027-01-01T00:00:00.000Z",
    "summary": "s",
}


def decode_with_overrides(**overrides):
    return decode_envelope(
        json.dumps({k: v for k, v in (VALID_FIELDS | overrides).items() if v is not ...}).encode()
    )


def test_lone_surrogate_is_replaced_and_surrogate_pair_is_preserved():
    assert decode_with_overrides(summary="😀 \ud83d… \\ud83d \ude00").summary == "😀 \ufffd… \\ud83d \ufffd"


def test_a_missing_root_becomes_the_id_and_unknown_fields_are_ignored():
    assert decode_with_overrides(later={"field": [1]}).root_id == "1"


@pytest.mark.parametrize("field", ["id", "node", "kind", "type", "at"])
@pytest.mark.parametrize("value", [..., "", 7, None])
def test_envelope_without_required_field_is_malformed(field, value):
    assert decode_with_overrides(**{field: value}) is None


@pytest.mark.parametrize("document", [b"", b"[]", b"{", b"\xff", b"[" * 60_000])
def test_document_that_is_not_a_json_object_is_malformed(document):
    assert decode_envelope(document) is None


def test_invalid_optional_fields_are_normalized():
    envelope = decode_with_overrides(
        summary="x" * 500, agentId=7, ref="r" * 300, parentId="", at="2027-01-01T02:00:00+02:00"
    )
    assert (len(envelope.summary), envelope.agent_id, len(envelope.ref)) == (280, None, 200)
    assert envelope.at == "2027-01-01T00:00:00.000Z"


def test_nesting_is_limited_and_brackets_in_strings_do_not_count():
    def build_nested_json(levels):
        return b'{"a\\\\":"\\"[[{{","b":' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"

    assert decode_json(build_nested_json(MAX_NESTING), dict)
    assert decode_json(json.dumps(["[" * 100 + "]" * 100]).encode(), list)
    with pytest.raises(ValueError, match="more than 64 levels"):
        decode_json(build_nested_json(MAX_NESTING + 1), dict)


@pytest.mark.parametrize(
    "text",
    [
        "2026-09-27T09:00:00Z",
        "2026-09-27T11:00:00+02:00",
        "2026-09-27T11:00:00 02:00",
        "2026-09-27 11:00:00 0200",
        "2026-09-27 09:00",
        "2026-09-27t09:00:00.000000z",
        "20260927T090000Z",
        "2026-09-27T04:00:00-05",
    ],
)
def test_equivalent_iso_formats_normalize_to_same_timestamp(text):
    assert normalize_timestamp(text) == "2026-09-27T09:00:00.000Z"


@pytest.mark.parametrize("text", ["", "soon", "2026-13-01", "0001-01-01T00:00:00+05:00", "1e2feb89-414c"])
def test_invalid_timestamp_normalizes_to_none(text):
    assert normalize_timestamp(text) is None


def test_a_summary_is_one_trimmed_line_of_at_most_280_characters():
    assert normalize_summary("  a \n\t b\u2028c\xa0d ") == "a b c d"
    assert normalize_summary("x" * 280) == "x" * 280
    assert normalize_summary("😀" * 281) == "😀" * 279 + "…"
    assert normalize_summary("half \ud83d") == "half \ufffd"


@given(
    st.lists(
        st.text(" \t\n\x1f\x7fa\xa0", max_size=3) | st.sampled_from(["a b", "x" * 281]),
        min_size=1,
        max_size=3,
    )
)
def test_bulk_summary_check_implies_each_summary_is_normalized(summaries):
    assert not are_summaries_normalized(summaries) or list(map(normalize_summary, summaries)) == summaries
    assert are_summaries_normalized(["a b", "c"])


@given(st.lists(st.text('\\"[]{},a', max_size=6), max_size=4), st.integers(1, 9))
def test_structure_is_independent_of_chunk_boundaries(strings, chunk_bytes):
    document = json.dumps([{text: text} for text in strings]).encode()
    assert b"".join(iter_structure(document, chunk_bytes)) == b"[%b]" % b",".join([b"{}"] * len(strings))


@pytest.mark.parametrize(
    ("tail", "message"),
    [(b"[" * 65 + b"]" * 65, "nested more than"), (b"[],\t" * 300_000 + b"0", "more than 1,000 values")],
    ids=["nesting", "values"],
)
async def test_stepwise_decoding_applies_the_limits(tail, message):
    head = b'["' + b"[," * 300_000 + b'",'
    assert (await decode_json_in_steps(head + b"1]", list, 1000))[1] == 1
    with pytest.raises(ValueError, match=message):
        await decode_json_in_steps(head + tail + b"]", list, 1000)


_draft_texts = st.text("a\ud800é", max_size=2) | st.sampled_from(["x" * 41, "x" * 81, "x" * 201])


@given(
    st.fixed_dictionaries(
        {"kind": _draft_texts, "type": _draft_texts, "summary": st.text("a ", max_size=2)},
        optional=dict.fromkeys(["agent_id", "ref", "root_id", "parent_id"], _draft_texts),
    )
)
def test_bulk_draft_validation_equals_draft_validation(fields):
    def validate_fields(create_draft):
        try:
            return msgspec.structs.astuple(create_draft())
        except ValueError:
            return None

    json_fields = {name.replace("_id", "Id"): value for name, value in fields.items()}
    assert validate_fields(lambda: convert_to_drafts([json_fields])[0]) == validate_fields(
        lambda: Draft(**fields)
    )
