"""An incremental parser for server-sent events that follows the WHATWG rules and accepts any chunking.

It works on bytes and splits only at CR and LF, so a UTF-8 sequence may span chunks and U+2028 ends no line.
"""

import re
from codecs import BOM_UTF8
from io import BytesIO
from itertools import repeat

from msgspec import Struct

# An envelope is a few kilobytes at the very most.
MAX_FRAME_BYTES = 64 * 1024

# Nearly every frame of a feed starts like this. AgentX sends no `id:` line.
_ENVELOPE_START = re.compile(rb"(id: .*+\n)?+event: envelope\n")
_CR = ord("\r")

_COMMENT_LINE = re.compile(rb"^:.*+\n", re.MULTILINE)
_RETRY_LINE = re.compile(rb"^retry: ?([0-9]++)$", re.MULTILINE)
_FIELD_LINE = re.compile(rb"^[^:\n]", re.MULTILINE)


class Frame(Struct, frozen=True, gc=False):
    """The fields up to a blank line. A frame with no `data`, such as a heartbeat, is not an event."""

    id: bytes | None
    event: bytes
    data: bytes | None
    comment: bytes | None = None  # the comment lines, joined by LF


class SseParser:
    """Converts the chunks of one SSE stream into frames."""

    def __init__(self) -> None:
        self.overflowed = False  # a frame exceeded `MAX_FRAME_BYTES`; further input is ignored
        self._buffer = bytearray()
        self._after_cr = False
        self._at_start = True
        self.retry_s = 0.0  # the reconnection time of the latest `retry:` field

    @property
    def has_partial_frame(self) -> bool:
        """Whether a field of an unterminated frame is buffered. Comments and blank lines do not count."""
        return bool(_FIELD_LINE.search(self._buffer))

    def feed(self, chunk: bytes) -> list[Frame]:
        """Consume `chunk` and return the frames that it completes."""
        if self.overflowed or not chunk:
            return []
        if self._after_cr or _CR in chunk:
            chunk = self._normalize_line_endings(chunk)
        search_start = len(self._buffer) - 1 if self._buffer else 0
        self._buffer += chunk
        end = self._buffer.rfind(b"\n\n", search_start)
        frames: list[Frame] = []
        if end >= 0:
            complete_frames = self._buffer.take_bytes(end + 2)
            if self._at_start:
                complete_frames, self._at_start = complete_frames.removeprefix(BOM_UTF8), False
            frames = self._parse_frames(complete_frames)
        if len(self._buffer) > MAX_FRAME_BYTES + 1:  # Keep-alive comments need no blank line, so they add up.
            self._buffer = bytearray(_COMMENT_LINE.sub(b"", self._buffer))
            self.overflowed |= len(self._buffer) > MAX_FRAME_BYTES + 1
        return frames

    def _parse_frames(self, complete_frames: bytes) -> list[Frame]:
        if frames := _parse_envelope_frames(complete_frames):
            return frames
        for block in complete_frames[:-2].split(b"\n\n"):
            if len(block) > MAX_FRAME_BYTES and len(block := _COMMENT_LINE.sub(b"", block)) > MAX_FRAME_BYTES:
                self.overflowed = True
                break
            if block := block.strip(b"\n"):
                frames.append(_parse_lines(block))
                if b"retry:" in block and (retries_ms := _RETRY_LINE.findall(block)):
                    self.retry_s = float(retries_ms[-1]) / 1000
        return frames

    def _normalize_line_endings(self, chunk: bytes) -> bytes:
        ends_crlf = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if ends_crlf:
            chunk = chunk[1:]
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _parse_envelope_frames(complete_frames: bytes) -> list[Frame]:
    """A fast path for frames that are all envelopes with the same fields. Returns `[]` for any other input."""
    if not (start := _ENVELOPE_START.match(complete_frames)) or b"\0" in complete_frames:
        return []
    lines = BytesIO(complete_frames).readlines()  # twice as fast as `split`
    step = 4 if start[1] else 3
    frame_count = len(lines) // step
    ids = b"".join(lines[::step])[4:-1].split(b"\nid: ") if start[1] else [None] * frame_count
    data = [line[6:-1] for line in lines[step - 2 :: step] if line.startswith(b"data: ")]
    event_line_count = lines[step - 3 :: step].count(b"event: envelope\n")
    blank_line_count = lines[step - 1 :: step].count(b"\n")
    if {len(ids), event_line_count, len(data), blank_line_count} != {len(lines) / step}:
        return []
    if len(complete_frames) > MAX_FRAME_BYTES and max(map(len, lines)) > MAX_FRAME_BYTES // step:
        return []
    return list(map(Frame, ids, repeat(b"envelope"), data, strict=False))


def _parse_lines(block: bytes) -> Frame:
    id_, event, data, comments = None, b"", [], []
    for line in block.split(b"\n"):
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            data.append(value)
        elif name == b"event":
            event = value
        elif name == b"id" and b"\0" not in value:
            id_ = value
        elif not name:
            comments.append(value)
    comment = b"\n".join(comments) if comments else None
    if not data:
        return Frame(id_, b"message", None, comment)
    return Frame(id_, event or b"message", b"\n".join(data), comment)
