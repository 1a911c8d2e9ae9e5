"""A query's filters, as SQL conditions.

An event's `shape` column packs its four enums (event, category, source, status) into one integer, one byte
each. So any combination of enum filters is one bit mask comparison.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from hashlib import sha256

from feedmesh.actors.store.audit.entries import ENUMS

# The bit offset of each enum in `shape`. `event` is the top byte, so `shape >> EVENT_SHIFT` is its index.
_SHIFTS = {"event": 24, "category": 16, "source": 8, "status": 0}
EVENT_SHIFT = _SHIFTS["event"]

# SQLite reads a whole key for each comparison, so a few very long ids would slow down all indexing.
MAX_KEY_CHARS = 500


def get_id_key(id_: str) -> str:
    """Return the stored form of `id_`: itself, or its prefix and hash if it is over `MAX_KEY_CHARS`.

    A hashed key is longer than `MAX_KEY_CHARS`, so it cannot collide with an unmodified id.
    """
    return id_ if len(id_) <= MAX_KEY_CHARS else id_[:MAX_KEY_CHARS] + sha256(id_.encode()).hexdigest()


def _pack_enums(enums: Mapping[str, str]) -> int:
    return sum(ENUMS[name].index(value) << _SHIFTS[name] for name, value in enums.items())


@cache
def pack_shape(event: str, category: str, source: str, status: str) -> int:
    return _pack_enums({"event": event, "category": category, "source": source, "status": status})


@dataclass(frozen=True, slots=True)
class AuditSelection:
    """The filters of a list or count query. An event must match all of them."""

    enums: Mapping[str, str]  # keyed like `ENUMS`
    ids: Mapping[str, str]  # keyed by column name; values are never empty
    since_ms: int | None  # both inclusive
    until_ms: int | None

    @property
    def keys(self) -> list[str]:
        return [get_id_key(id_) for id_ in self.ids.values()]

    @property
    def shape_condition(self) -> str:
        """The enum filters, as one SQL condition on the `shape` column."""
        return f"shape & {sum(0xFF << _SHIFTS[name] for name in self.enums)} = {_pack_enums(self.enums)}"

    @property
    def row_condition(self) -> str:
        """The enum and id filters, as an SQL condition on `audit`. Bind `keys` to `?1`, `?2` and so on."""
        id_conditions = (f"{column} = ?{number}" for number, column in enumerate(self.ids, 1))
        return " AND ".join([self.shape_condition, *id_conditions])
