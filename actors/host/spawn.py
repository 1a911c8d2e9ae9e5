"""Starting a process without a thread."""

import os
import subprocess
from collections.abc import Sequence
from typing import IO, Any

import trio


def spawn_process(argv: Sequence[str], **options: Any) -> trio.Process:
    """Like `trio.lowlevel.open_process`, but synchronous: it blocks the event loop for about a millisecond.

    trio's function uses a thread, which a saturated event loop can starve of the GIL for tens of seconds.
    """
    popen = subprocess.Popen(list(argv), bufsize=0, **options)
    return trio.Process._create(popen, *map(_wrap_pipe, (popen.stdin, popen.stdout, popen.stderr)))


def _wrap_pipe(pipe: IO[bytes] | None) -> trio.lowlevel.FdStream | None:
    if pipe is None:
        return None
    with pipe:
        return trio.lowlevel.FdStream(os.dup(pipe.fileno()))
