"""Timestamp formatting and parsing. In the canonical format, string order is chronological order."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# An unescaped `+` in a query string is decoded as a space.
_UNESCAPED_PLUS = re.compile(r"([T ]\d[\d:.,]*) (\d\d(?::?\d\d)?)$")


def seconds_to_ms(seconds: float) -> int:
    return round(seconds * 1000)


@lru_cache(maxsize=16)
def format_timestamp(ms: int) -> str:
    """Format `ms`, in milliseconds since 1970, as `YYYY-MM-DDTHH:MM:SS.mmmZ`."""
    return f"{_format_minute(ms // 60_000)}{ms % 60_000 / 1000:06.3f}Z"


@lru_cache(maxsize=64)
def _format_minute(minutes: int) -> str:
    return (_EPOCH + timedelta(minutes=minutes)).isoformat()[: -len("00+00:00")]


def _parse_datetime(text: str) -> datetime:
    return datetime.fromisoformat(_UNESCAPED_PLUS.sub(r"\1+\2", text[:64].strip().upper()))


def lacks_time_zone(text: str) -> bool:
    """Return whether the valid timestamp `text` has a time of day but no zone."""
    return len(text.strip()) > len("YYYY-MM-DD") and _parse_datetime(text).tzinfo is None


def parse_timestamp(text: str) -> int | None:
    """Parse an ISO date or time to milliseconds since 1970, or `None` if invalid. The default zone is UTC."""
    try:
        timestamp = _parse_datetime(text)
        timestamp = timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        return None
    return (timestamp - _EPOCH) // timedelta(milliseconds=1)


@lru_cache(maxsize=256)
def normalize_timestamp(text: str) -> str | None:
    ms = parse_timestamp(text)
    return None if ms is None else format_timestamp(ms)
