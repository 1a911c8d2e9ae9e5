"""Converts events to pages, pages to SQL statements, and stored pages back to events."""

from collections.abc import Iterator, Sequence
from compression import zstd
from functools import cache
from itertools import batched, groupby

import msgspec
from msgspec import Struct

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import EventBatch, FilterKey, list_filter_keys
from feedmesh.actors.runtime import Statement

# A page is decoded whole, which takes under a millisecond within these limits.
MAX_PAGE_EVENTS = 500
MAX_PAGE_BYTES = 128 * 1024

# A segment has 32,768 positions. A lookup probes each segment once, and a commit dirties at most one
# segment's index pages. This is part of the stored format.
SEGMENT_BITS = 15

# The term of each page that every reader must examine. No other term is empty.
GAP_TERM = ""

# The approximate size of a row besides its variable text, including SQLite's unused space.
_PAGE_ROW_BYTES = 130
_INDEX_ROW_BYTES = 24

_encode_lines = msgspec.json.Encoder().encode_lines
_decode_lines = msgspec.json.Decoder(Envelope).decode_lines


class EncodedPage(Struct, frozen=True):
    """The events after `base_position`, up to `last_position`."""

    last_position: int
    base_position: int
    is_own: bool
    stored_at: str
    min_at: str
    max_at: str
    json_bytes: int = 0
    body: bytes | None = None  # `None` records that the events were lost
    keys: dict[FilterKey, int] = {}  # the position of the last event with each key
    terms: Sequence[str] = (GAP_TERM,)
    stored_bytes: int = _PAGE_ROW_BYTES  # an estimate that includes the index rows


def get_id_term(event_id: str) -> str:
    """Return the index term of an id. Ids end in a counter, so a hundred consecutive ones share a term."""
    return event_id[:-2] or event_id


def encode_pages(
    envelopes: Sequence[Envelope], base_position: int, node: str, stored_at: str
) -> Iterator[EncodedPage]:
    """Yield the pages of `envelopes`, which follow `base_position`. `node` is this node's name."""
    for is_own, run in _split_by_origin(envelopes, node):
        for events, document in _encode_within_limit(run):
            timestamps = {event.at for event in events}
            positions = range(base_position + 1, base_position + len(events) + 1)
            keys = dict(zip(list_filter_keys(events), positions, strict=True))
            # A root that is the event's own id is found through the id's term.
            terms = {event.id[:-2] or event.id for event in events}
            terms.update([event.root_id for event in events if event.root_id != event.id])
            if any(type_ == "feed:gap" for _, type_, _, _ in keys):
                terms.add(GAP_TERM)
            body = _get_compressor().compress(document, zstd.ZstdCompressor.FLUSH_FRAME)
            index_texts = [*terms, *("".join(filter(None, key)) for key in keys)]
            index_bytes = sum(map(len, index_texts)) + _INDEX_ROW_BYTES * len(index_texts)
            yield EncodedPage(
                *(positions[-1], base_position, is_own, stored_at, min(timestamps), max(timestamps)),
                *(len(document), body, keys, sorted(terms), _PAGE_ROW_BYTES + len(body) + index_bytes),
            )
            base_position = positions[-1]


def _split_by_origin(envelopes: Sequence[Envelope], node: str) -> Iterator[tuple[bool, Sequence[Envelope]]]:
    for chunk in batched(envelopes, MAX_PAGE_EVENTS, strict=False):
        start = 0
        for is_own, run in groupby([event.node == node for event in chunk]):
            end = start + len(list(run))
            yield is_own, chunk[start:end]
            start = end


def _encode_within_limit(events: Sequence[Envelope]) -> Iterator[tuple[Sequence[Envelope], bytes]]:
    """Yield slices of `events` with their JSON lines, each within `MAX_PAGE_BYTES` or of one event."""
    document = _encode_lines(events)
    if len(document) <= MAX_PAGE_BYTES or len(events) == 1:
        yield events, document
        return
    slice_size = max(1, len(events) * MAX_PAGE_BYTES * 3 // (4 * len(document)))
    del document
    for part in batched(events, slice_size, strict=False):
        yield from _encode_within_limit(part)


@cache
def _get_compressor() -> zstd.ZstdCompressor:
    parameter = zstd.CompressionParameter
    return zstd.ZstdCompressor(options={parameter.compression_level: 1, parameter.checksum_flag: 1})


def decode_page(last_position: int, base_position: int, body: bytes | None) -> EventBatch | None:
    """Return the events of a stored page, or `None` if they were lost or `body` is damaged."""
    try:
        envelopes = _decode_lines(zstd.decompress(body or b""))
    except zstd.ZstdError, ValueError, TypeError:
        return None
    is_whole = len(envelopes) == last_position - base_position
    return EventBatch.from_envelopes(envelopes, base_position + 1) if is_whole else None


def merge_as_lost(pages: Sequence[EncodedPage]) -> EncodedPage:
    """Return one page with no body that records the loss of the consecutive `pages`."""
    return EncodedPage(
        pages[-1].last_position,
        pages[0].base_position,
        any(page.is_own for page in pages),
        pages[-1].stored_at,
        min(page.min_at for page in pages),
        max(page.max_at for page in pages),
    )


def build_insert_statements(pages: Sequence[EncodedPage]) -> list[Statement]:
    page_rows, segment_rows = [], []
    for page in pages:
        size, is_own, times = page.stored_bytes, page.is_own, (page.min_at, page.max_at)
        header = page.last_position, page.base_position, is_own, page.terms[0] == GAP_TERM, page.stored_at
        page_rows.append((*header, *times, page.json_bytes, size, page.body))
        segment_rows.append((page.last_position >> SEGMENT_BITS, *times, size * is_own, size * (not is_own)))
    return [
        Statement("INSERT INTO history_pages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", page_rows),
        Statement(
            "INSERT INTO history_keys VALUES (?, ?, ?, ?, ?, ?)",
            [(page.last_position, position, *key) for page in pages for key, position in page.keys.items()],
        ),
        Statement(
            "INSERT INTO history_terms VALUES (?, ?, ?)",
            [(p.last_position >> SEGMENT_BITS, term, p.last_position) for p in pages for term in p.terms],
        ),
        Statement(
            """INSERT INTO history_segments VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
            min_at = min(min_at, excluded.min_at), max_at = max(max_at, excluded.max_at),
            own_bytes = own_bytes + excluded.own_bytes, peer_bytes = peer_bytes + excluded.peer_bytes""",
            segment_rows,
        ),
    ]
