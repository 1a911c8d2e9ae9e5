"""The SQL that finds and loads pages. It runs in a database process, so a long scan delays nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import trio

from feedmesh.actors.events.filters import EventBatch, Filter
from feedmesh.actors.history.catalog import Catalog
from feedmesh.actors.history.pages import GAP_TERM, SEGMENT_BITS, decode_page, get_id_term
from feedmesh.actors.runtime import Row, SqlValue
from feedmesh.actors.store.store import Store

# One search returns at most this many pages. It bounds a reader's memory to about 30 kB.
MAX_CANDIDATES = 256

# A backward search covers at most this many positions with one query, which takes under a second.
MAX_QUERY_POSITIONS = 200_000

# A hundred ids share a term, or 256 if they are hexadecimal. A peer that reuses ids cannot make a lookup slow.
_MAX_PAGES_PER_ID = 1024
_PAGES_PER_STEP = 8  # decoding them takes a few milliseconds

# The database has further readers for other queries.
_MAX_CONCURRENT_SEARCHES = 2

_PAGES_BY_POSITION = f"""
    FROM history_segments s CROSS JOIN history_pages p
    WHERE p.page > max(?1, (s.segment << {SEGMENT_BITS}) - 1)
    AND p.page <= min(?2, ((s.segment + 1) << {SEGMENT_BITS}) - 1)
"""
_PAGES_BY_TERM = """
    FROM history_segments s CROSS JOIN history_terms t CROSS JOIN history_pages p
    WHERE t.segment = s.segment AND t.term IN (?12, ?13, ?14) AND t.page > ?1 AND t.page <= ?2 AND p.page = t.page
"""
_KEY_MATCHES = """
    (?6 = '[]' OR k.kind IN (SELECT value FROM json_each(?6)))
    AND (?7 = '[]' OR k.type IN (SELECT value FROM json_each(?7)))
    AND k.type NOT IN (SELECT value FROM json_each(?8))
    AND (?9 IS NULL OR k.agent_id = ?9) AND (?10 IS NULL OR k.node = ?10)
    AND (?11 = '[]' OR EXISTS (SELECT 1 FROM json_each(?11) WHERE value IN (k.kind, k.type)))
"""
_CONDITIONS = f"""
    AND s.segment BETWEEN ?1 >> {SEGMENT_BITS} AND ?2 >> {SEGMENT_BITS}
    AND s.max_at > ?4 AND s.min_at <= ?5 AND p.max_at > ?4 AND p.min_at <= ?5
    AND (NOT ?3 OR (s.own_bytes > 0 AND p.is_own))
    AND (EXISTS (SELECT 1 FROM history_segment_keys k WHERE k.segment = s.segment AND {_KEY_MATCHES})
        OR EXISTS (SELECT 1 FROM history_terms g WHERE g.segment = s.segment AND g.term = '{GAP_TERM}'))
    AND (p.has_gap OR EXISTS (SELECT 1 FROM history_keys k WHERE k.page = p.page AND {_KEY_MATCHES}))
"""


class TimeRange(NamedTuple):
    """The events whose `at` is later than `after`, and not later than `until`. Both are normalized."""

    after: str | None = None
    until: str | None = None

    def overlaps(self, min_at: str, max_at: str) -> bool:
        return (self.after is None or max_at > self.after) and (self.until is None or min_at <= self.until)


class Candidate(NamedTuple):
    """A page that may contain a match."""

    last_position: int
    base_position: int
    json_bytes: int


class DatedCandidate(NamedTuple):
    page: Candidate
    max_at: str


class PageSearch:
    """Finds and decodes pages, whether they are committed or only in memory."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store = store
        self.catalog = catalog
        self._limiter = trio.CapacityLimiter(_MAX_CONCURRENT_SEARCHES)

    async def find_candidates(
        self, event_filter: Filter, time_range: TimeRange, position: int, end_position: int
    ) -> tuple[list[Candidate], int]:
        """Return the first pages after `position` that may match, and the position up to which there are no others."""
        catalog = self.catalog
        is_own_only = event_filter.node == catalog.node
        if position >= catalog.stored_position:
            candidates = [
                Candidate(page.last_position, page.base_position, page.json_bytes)
                for page in catalog.uncommitted_pages
                if position < page.last_position <= end_position
                and (page.is_own or not is_own_only)
                and time_range.overlaps(page.min_at, page.max_at)
            ][:MAX_CANDIDATES]
        else:
            end_position = min(end_position, catalog.stored_position)
            rows = await self._query_pages(event_filter, time_range, position, end_position, "ASC")
            candidates = [Candidate(*row[:3]) for row in rows]
        if len(candidates) == MAX_CANDIDATES:
            end_position = candidates[-1].last_position
        return list(dict.fromkeys(candidates)), end_position  # A page can have several of the terms.

    async def find_previous_candidates(
        self, event_filter: Filter, time_range: TimeRange, position: int
    ) -> tuple[list[DatedCandidate], int]:
        """Return the last pages that may have a match up to `position`, oldest first.

        Also return the position after which there are no others, which is 0 if nothing older is stored.
        """
        catalog, start = self.catalog, self.catalog.stored_position
        if position > start:
            rows: Sequence[Row] = [
                (page.last_position, page.base_position, page.json_bytes, page.max_at)
                for page in reversed(catalog.uncommitted_pages)
                if page.base_position < position
            ][:MAX_CANDIDATES]
        else:
            [(end,)] = await self._store.read("SELECT min(page) FROM history_pages WHERE page >= ?", position)
            start = max(0, position - MAX_QUERY_POSITIONS)
            rows = await self._query_pages(event_filter, time_range, start, end or position, "DESC")
        if len(rows) == MAX_CANDIDATES or (rows and rows[-1][1] < start):
            start = rows[-1][1]
        candidates = [
            DatedCandidate(Candidate(*row[:3]), row[3]) for row in reversed(rows) if row[1] < position
        ]
        candidates = list(dict.fromkeys(candidates))
        return candidates, start if start > catalog.get_start_position(event_filter) else 0

    async def _query_pages(
        self, event_filter: Filter, time_range: TimeRange, position: int, end_position: int, order: str
    ) -> list[Row]:
        """Return the fields of a `Candidate` and `max_at`, for the pages that end after `position`."""
        root, is_own_only = event_filter.root, event_filter.node == self.catalog.node
        parameters: list[SqlValue] = [
            *(position, end_position, is_own_only, time_range.after or "", time_range.until or "~"),
            *map(_encode_names, (event_filter.kinds, event_filter.types, event_filter.skip)),
            *(event_filter.agent, event_filter.node, _encode_names(event_filter.kinds_or_types)),
            *((root, get_id_term(root), GAP_TERM) if root else ()),
        ]
        async with self._limiter:
            return await self._store.read(
                f"""SELECT p.page, p.base_position, p.json_bytes, p.max_at
                {_PAGES_BY_TERM if root else _PAGES_BY_POSITION} {_CONDITIONS}
                ORDER BY s.segment {order}, p.page {order} LIMIT {MAX_CANDIDATES}""",
                *parameters,
            )

    async def load_pages(self, last_positions: Sequence[int]) -> list[EventBatch | None]:
        """Decode each page. The result is `None` for one that is lost, damaged or evicted."""
        rows = {
            page.last_position: (page.last_position, page.base_position, page.body)
            for page in self.catalog.uncommitted_pages
            if last_positions[0] <= page.last_position <= last_positions[-1]
        }
        if last_positions[0] <= self.catalog.stored_position:
            stored_rows = await self._store.read(
                "SELECT page, base_position, body FROM history_pages WHERE page IN (SELECT value FROM json_each(?))",
                msgspec.json.encode(last_positions).decode(),
            )
            rows |= {row[0]: row for row in stored_rows}
        return [decode_page(*rows[position]) if position in rows else None for position in last_positions]

    async def find_position(self, event_id: str) -> int | None:
        """Return the position of the newest stored event with the id `event_id`."""
        term = get_id_term(event_id)
        last_positions = [page.last_position for page in self.catalog.uncommitted_pages if term in page.terms]
        rows = await self._store.read(
            """SELECT t.page FROM history_segments s CROSS JOIN history_terms t
            WHERE t.segment = s.segment AND t.term = ? ORDER BY t.page DESC LIMIT ?""",
            term,
            _MAX_PAGES_PER_ID,
        )
        pages = sorted({*last_positions, *(page for (page,) in rows)})
        while pages:
            for batch in reversed(await self.load_pages(pages[-_PAGES_PER_STEP:])):
                for position, event in zip(batch.positions, batch.envelopes, strict=True) if batch else ():
                    if event.id == event_id:
                        return position
            del pages[-_PAGES_PER_STEP:]
        return None


def _encode_names(names: frozenset[str]) -> str:
    return msgspec.json.encode(sorted(names)).decode()
