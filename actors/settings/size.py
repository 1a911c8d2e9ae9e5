"""Parsing of sizes such as `512MiB` and `2GB`."""

import re
from functools import lru_cache

_UNIT_BYTES = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}


@lru_cache(maxsize=16)  # The history checks its size limit after each commit.
def parse_size(text: str) -> int:
    """Return the number of bytes in `text`. Raises `ValueError`."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) *([a-z]*)", text.strip().lower())
    if not match or match[2] not in _UNIT_BYTES:
        raise ValueError(f"{text!r} is not a size: write 500MB, 512MiB or 2GiB")
    return round(float(match[1]) * _UNIT_BYTES[match[2]])
