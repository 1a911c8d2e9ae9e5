"""Tests the SSE parser against a reference implementation of the WHATWG algorithm."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedmesh.actors.events.sse import MAX_FRAME_BYTES, Frame, SseParser


def parse_chunks(*chunks):
    parser = SseParser()
    return [frame for chunk in chunks for frame in parser.feed(chunk)]


def parse_with_reference_algorithm(stream):
    """The WHATWG algorithm, line by line: each dispatched event, with the last event id at that time."""
    events, last_id, name, data = [], b"", b"", []
    for line in re.split(rb"\r\n|\n|\r", stream.removeprefix(b"\xef\xbb\xbf"))[:-1]:
        field, _, value = line.partition(b":")
        value = value[1:] if value[:1] == b" " else value
        if not line:
            if data:
                events.append((last_id, name or b"message", b"\n".join(data)))
            name, data = b"", []
        elif field == b"event":
            name = value
        elif field == b"data":
            data.append(value)
        elif field == b"id" and b"\0" not in value:
            last_id = value
    return events


def convert_to_events(frames):
    events, last_id = [], b""
    for frame in frames:
        last_id = last_id if frame.id is None else frame.id
        if frame.data is not None:
            events.append((last_id, frame.event, frame.data))
    return events


_texts = st.sampled_from(["", " ", "x", " x", "a:b", "😀", "\u2028", "\0", "\ufeff"])
_lines = st.tuples(
    st.sampled_from(["", "data", "data:", "data: ", "event: ", "id: ", ":", "retry: "]), _texts
)
_complete_frames = st.just(("id: 1\nevent: envelope\ndata: ", "{}\n"))
_streams = st.tuples(
    st.sampled_from(["", "\ufeff"]),
    st.lists(
        st.tuples(_lines | _complete_frames | st.just(("", "")), st.sampled_from(["\n", "\r", "\r\n"])),
        max_size=14,
    ),
).map(lambda drawn: (drawn[0] + "".join(a + b + end for (a, b), end in drawn[1])).encode())


@given(_streams)
def test_parser_matches_reference_at_every_split_and_byte_by_byte(stream):
    expected = parse_with_reference_algorithm(stream)
    for split_offset in range(len(stream) + 1):
        assert convert_to_events(parse_chunks(stream[:split_offset], stream[split_offset:])) == expected
    assert convert_to_events(parse_chunks(*(bytes([byte]) for byte in stream))) == expected


@given(_streams, st.lists(st.integers(0, 200)))
def test_chunk_boundaries_do_not_change_frames(stream, split_offsets):
    boundaries = [0, *sorted(split_offsets), len(stream) + 200]
    assert parse_chunks(*(stream[a:b] for a, b in pairwise(boundaries))) == parse_chunks(stream)


@pytest.mark.parametrize(
    "edge_case",
    [
        b"event: e\ndata: \n\n",
        b"id: \nevent:  e\ndata:  x\n\n",
        b"id: 2\0\nevent: e\ndata: x\n\n",
        b"event: \ndata: x\n\n",
        b"event: e\ndata: x\ndata: y\n\n",
        b": event: e\ndata: x\n\n",
        b"xid: 2\nevent: e\ndata: x\n\n",
        b"data: w\nevent: e\ndata: x\n\n",
        b"\nevent: e\ndata: event: f\n\n\n",
        b"id: %b\nevent: e\ndata: x\n\n" % (b"2" * 201),
        b"event: %b\ndata: x\n\n" % (b"e" * 201),
        b"event: e\ndata: %b\n\n" % (b"x" * 8001),
        b"event: envelope\ndata: x\n\n",
        b"id: 2\0\nevent: envelope\ndata: x\n\n",
        b"id:2\nevent: envelope\ndata: x\n\n",
        b"id: 2\nevent: envelope\ndata:x\n\n",
        b"id: 2\nevent: envelope\ndata: x\ndata: y\n",
        b"data: w\nevent: envelope\ndata: x\n\n",
        b"id: 2\nevent: envelope\ndata: x\n\n\n",
    ],
    ids=lambda edge_case: repr(edge_case[:32]),
)
def test_fast_path_edge_cases_match_reference(edge_case):
    typical_frame = b"id: 1\nevent: envelope\ndata: {}\n\n"
    for stream in edge_case, typical_frame + edge_case + typical_frame:
        assert convert_to_events(parse_chunks(stream)) == parse_with_reference_algorithm(stream)


def test_crlf_split_across_chunks_is_one_line_ending():
    assert parse_chunks(b"data: p\r", b"\ndata: q\r\n\r\n") == [Frame(None, b"message", b"p\nq")]


def test_a_line_separator_does_not_end_a_line():
    assert parse_chunks("data: a\u2028b\n\n".encode()) == [Frame(None, b"message", "a\u2028b".encode())]


def test_a_frame_of_only_a_comment_and_an_id_is_kept():
    assert parse_chunks(b": feed a\nid: 7\n\n") == [Frame(b"7", b"message", None, b"feed a")]


def test_unterminated_frame_overflows_after_earlier_frames_are_returned():
    parser = SseParser()
    assert len(parser.feed(b"data: ok\n\ndata: " + b"x" * (MAX_FRAME_BYTES - 100))) == 1
    assert not parser.overflowed
    parser.feed(b"x" * 200)
    assert parser.overflowed
    assert parser.feed(b"\n\ndata: later\n\n") == []


@pytest.mark.parametrize("head", [b"", b"id: 1\nevent: envelope\n"])
def test_an_oversized_frame_overflows_even_when_it_arrives_whole(head):
    parser = SseParser()
    assert parser.feed(head + b"data: " + b"x" * MAX_FRAME_BYTES + b"\n\n") == []
    assert parser.overflowed
