"""Parsing and formatting of durations such as `2.5`, `250ms`, `10s` and `1h30m`."""

import re

_UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_NUMBER = r"\d+(?:\.\d+)?"
_PART = rf"({_NUMBER}) *(ms|[dhms]) *"

# A longer duration is surely an error. The limit also keeps every deadline within the range of a date.
_MAX_DURATION_S = 100 * 365 * 86_400


class Seconds(float):
    """A duration in seconds. A field of this type accepts every format that `parse_duration` does."""

    __slots__ = ()


def parse_duration(value: object) -> Seconds:
    text = str(value).strip()
    if type(value) in (int, float) or re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(number) * _UNITS_MS[unit] for number, unit in re.findall(_PART, text)) / 1000
    else:
        raise ValueError(f"{text!r} is not a duration: write seconds (90), or 250ms, 10s, 5m, 1h30m")
    if not 0 <= seconds <= _MAX_DURATION_S:
        raise ValueError(f"a duration must be between 0 and 100 years, got {text}")
    return Seconds(seconds)


def format_duration(seconds: float) -> str:
    """Format `seconds`, rounded to milliseconds, as text that `parse_duration` accepts."""
    remaining_ms = round(seconds * 1000)
    text = ""
    for unit, size_ms in _UNITS_MS.items():
        count, remaining_ms = divmod(remaining_ms, size_ms)
        if count:
            text += f"{count}{unit}"
    return text or "0s"
