"""The log never blocks its caller, and its size is bounded."""

import os

from feedmesh.actors.host.background_writer import MAX_BACKLOG_BYTES, BackgroundWriter
from feedmesh.actors.host.log import TracebackLogger


def test_stalled_pipe_drops_whole_records_and_reports_their_count():
    read_fd, write_fd = os.pipe()
    writer = BackgroundWriter(write_fd, lambda count: b"dropped %d\n" % count)
    record = b"x" * (MAX_BACKLOG_BYTES // 8) + b"\n"
    for _ in range(20):
        writer.write(record)
    with os.fdopen(read_fd, "rb") as pipe:
        assert [pipe.readline() for _ in range(9)] == [record] * 8 + [b"dropped 12\n"]
        writer.write(b"resumed\n")
        assert pipe.readline() == b"resumed\n"
        writer.close()
        assert pipe.read() == b""


def test_repeated_exceptions_log_one_traceback():
    lines = []
    logger = TracebackLogger(lines.append)
    for number in range(100):
        logger.log_exception(ValueError(number))
    assert lines == ["ValueError: 0"]
