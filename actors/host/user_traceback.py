"""Reduces a traceback to the frames of the user's own code."""

import sys
from collections.abc import Iterable
from traceback import StackSummary, walk_tb
from types import FrameType

_LIBRARY_PACKAGES = sys.stdlib_module_names | {"feedmesh", "trio", "outcome", "hypothesis", "click"}
# A recursion error has a thousand frames. The innermost ones show the cause.
_MAX_FRAMES = 10


def get_first_exception(error: BaseException) -> BaseException:
    return get_first_exception(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def select_user_frames(frames: Iterable[tuple[FrameType, int]]) -> StackSummary:
    """Return the `(frame, line number)` pairs that belong neither to feedmesh nor to what it runs on."""
    user_frames = [
        (frame, line_number)
        for frame, line_number in frames
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARY_PACKAGES
    ]
    return StackSummary.extract(user_frames[-_MAX_FRAMES:])


def get_user_frames(error: BaseException) -> StackSummary:
    return select_user_frames(walk_tb(error.__traceback__))


def format_user_traceback(error: BaseException) -> list[str]:
    """Return the lines that Python would print for the user's frames of `error`, outermost first."""
    return "".join(get_user_frames(error).format()).splitlines()


def format_location(frames: StackSummary) -> str:
    """Format the innermost frame as `file:line: `, or return an empty string if `frames` is empty."""
    return f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
