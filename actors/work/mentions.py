"""Finds the `@name` mentions in a message."""

import re
from collections.abc import Iterator
from itertools import islice

# Scripts that put no space between a name and the next word or particle: Thai, Lao, Myanmar, Khmer, Hangul,
# kana and Han.
_UNSPACED = (
    r"\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3005-\u3007\u3040-\u31ff\u3400-\u9fff"
    r"\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
)
_UNSPACED_CHAR = re.compile(f"[{_UNSPACED}]")

# The first three alternatives consume text in which `@` has another meaning.
_TOKEN = re.compile(
    rf"""
    ```.*?``` | `[^`\n]*`                      # code
    | (?i:://|\bwww\.|\bmailto:)[!-~]*         # the rest of a URL
    | (?:(?<![\w@./\\=+-])|(?<=[{_UNSPACED}]))  # not within an email address, a path or `name@version`
      [@\uff20](?P<name>(?>\w(?:[\w.-]{{0,198}}\w)?))
      (?P<suffix>[/@][A-Za-z0-9_*])?           # `@scope/package` or `@user@host`
    """,
    re.VERBOSE | re.DOTALL,
)

# Each candidate is looked up in every peer's agent card.
_MAX_MENTIONS = 20


def iter_mentioned_names(text: str) -> Iterator[str]:
    """Yield the possible agent ids of each mention in `text`, the longest first."""
    for match in islice(filter(_is_mention, _TOKEN.finditer(text)), _MAX_MENTIONS):
        name = match["name"]
        if not match["suffix"]:
            yield name
        for boundary in reversed(list(_UNSPACED_CHAR.finditer(name, 1))):
            yield name[: boundary.start()].rstrip(".-")


def starts_with_mention(text: str) -> bool:
    match = _TOKEN.match(text.lstrip())
    return match is not None and _is_mention(match)


def _is_mention(match: re.Match[str]) -> bool:
    return bool(match["name"] and (not match["suffix"] or _UNSPACED_CHAR.search(match["name"])))
