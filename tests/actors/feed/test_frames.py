"""Tests for the SSE encoding of frames, and for the fast paths against it."""

from hypothesis import given, settings
from hypothesis import strategies as st

from feedmesh.actors import feed
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import EventBatch
from feedmesh.actors.events.sse import SseParser
from feedmesh.actors.feed.delivery import deliver_frames
from feedmesh.actors.feed_sse import decode_frame, encode_frame
from feedmesh.actors.mesh.feed_stream import decode_frames
from feedmesh.actors.readers import Page
from feedmesh.actors.server.routes.streams import SseEncoder

texts = st.text('ab%d"\\\n\u2028é', min_size=1, max_size=6)
events = st.builds(
    lambda id_, text: Envelope(
        id_, id_, "b", "vote", "cast", "2027-01-01T00:00:00.000Z", text, data={"x": text}
    ),
    texts,
    texts,
)
cursors = st.integers(0, 99).map(lambda position: f"boot.{position}")
event_frames = st.builds(feed.EventsFrame, st.tuples(events), cursors)
server_frames = st.one_of(
    event_frames,
    st.builds(feed.OpeningFrame, st.just("b"), cursors),
    st.builds(feed.GapFrame, st.sampled_from([feed.GapReason.EVICTED, feed.GapReason.RESTARTED]), cursors),
    st.builds(feed.GapFrame, st.just(feed.GapReason.UPSTREAM), cursors, peer=texts),
    st.builds(feed.HeartbeatFrame, cursors | st.none()),
)
malformed_frames = st.sampled_from(
    [
        b"id: x.1\nevent: envelope\ndata: {\n\n",
        b"event: gap\ndata: 1\n\n",
        b"id: x.2\nevent: new\ndata: 1\n\n",
    ]
)


def decode_plainly(sse_frames):
    return [frame for sse_frame in sse_frames for frame in decode_frame(sse_frame)]


@settings(max_examples=50)
@given(st.lists(server_frames, max_size=5))
def test_decoding_inverts_encoding(frames):
    assert decode_plainly(SseParser().feed(b"".join(map(encode_frame, frames)))) == frames


def test_event_in_the_opening_frame_is_decoded_too():
    sse_frames = SseParser().feed(b': feed b\nevent: envelope\ndata: {"id": "1"}\n\n')
    assert decode_plainly(sse_frames) == [
        feed.OpeningFrame("b"),
        feed.GapFrame(feed.GapReason.MALFORMED, event_id="1"),
    ]


@settings(max_examples=50)
@given(st.lists(events, min_size=1, max_size=5))
def test_page_encoder_equals_encode_frame(envelopes):
    page = Page(feed.Cursor("boot", len(envelopes)), EventBatch.from_envelopes(envelopes, 1))
    frames = [feed.EventsFrame((event,), f"boot.{index + 1}") for index, event in enumerate(envelopes)]
    assert SseEncoder("b")(page) == b"".join(map(encode_frame, frames))


@settings(max_examples=50)
@given(
    st.lists(event_frames.map(encode_frame), max_size=4),
    st.lists(server_frames.map(encode_frame) | malformed_frames, max_size=1),
    st.integers(0, 4),
)
def test_batch_decoder_has_the_same_effects_as_decode_frame(chunks, other_chunks, index):
    def get_result(frames):
        last_cursor = [frame.cursor for frame in frames if frame.cursor][-1:]
        return last_cursor, deliver_frames(feed.FollowerState(), frames, feed.CursorPosition("b", "boot.0"))

    sse_frames = SseParser().feed(b"".join([*chunks[:index], *other_chunks, *chunks[index:]]))
    assert get_result(decode_frames(sse_frames)) == get_result(decode_plainly(sse_frames))
