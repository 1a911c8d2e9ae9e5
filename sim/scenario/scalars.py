"""Parses and serializes the scalar types that only scenarios use: `Latency` and `Offset`."""

from feedmesh.actors.settings import format_duration, parse_duration
from feedmesh.actors.settings.document.converter import Parsers
from feedmesh.sim.scenario.steps import Latency, Offset


def parse_latency(value: object) -> Latency:
    min_text, is_range, max_text = str(value).partition("..")
    latency = Latency(parse_duration(min_text), parse_duration(max_text if is_range else min_text))
    if latency.min_s > latency.max_s:
        raise ValueError(f"a latency range must be MIN..MAX, as in 5ms..20ms, got {value}")
    return latency


def parse_offset(value: object) -> Offset:
    text = str(value).strip()
    return Offset(
        -parse_duration(text[1:]) if text.startswith("-") else parse_duration(text.removeprefix("+"))
    )


PARSERS: Parsers = {Latency: parse_latency, Offset: parse_offset}


def serialize_duration(seconds: float) -> str | float:
    """Return text such as `1m30s`, or `seconds` as a float if the text would lose sub-millisecond precision."""
    text = format_duration(abs(seconds))
    return ("-" if seconds < 0 else "") + text if parse_duration(text) == abs(seconds) else float(seconds)


def serialize_latency(latency: Latency) -> str:
    return "..".join(str(serialize_duration(seconds)) for seconds in dict.fromkeys(latency))
