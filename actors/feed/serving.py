"""The server's side of the feed: where a stream starts, and when its reader gets a gap.

A server calls `resolve_cursor` and sends the result in the opening frame. Then it repeats two steps until the
reader has the newest event: call `seek_cursor` and send its gaps, and send a page of the events after its
cursor. It seeks before every page, because eviction can overtake a slow reader.

`boots` lists the boots that the server stores, oldest first. The last one is the current boot, and is the only
one on a server that keeps its events in memory.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct

from feedmesh.actors.feed.frames import GapReason
from feedmesh.actors.feed.position import BOOT, START, Cursor, parse_cursor


class StoredBoot(Struct, frozen=True):
    """A boot whose events after `evicted_position`, up to `last_position`, are stored."""

    boot: str
    evicted_position: int
    last_position: int
    is_complete: bool = True  # false if the boot may have published events after `last_position`


def resolve_cursor(requested: str | None, boots: Sequence[StoredBoot]) -> Cursor:
    """Return the cursor at which a stream starts. Raises `ValueError` if `requested` is invalid."""
    oldest, current = boots[0], boots[-1]
    if not requested:
        return Cursor(current.boot, current.last_position)
    if requested == START:  # Starting in a boot with no event left would report a later boot's evictions.
        first = next((it for it in boots if it.evicted_position < it.last_position), current)
        return Cursor(first.boot, first.evicted_position)
    if requested == BOOT:  # It must not get fewer events than `START`.
        return Cursor(oldest.boot, 0)
    cursor = parse_cursor(requested)
    if cursor is None or (cursor.boot == current.boot and cursor.position > current.last_position):
        raise ValueError(f"`cursor` must be `{START}`, `{BOOT}` or an `id:` that this node's stream has sent")
    return cursor


def seek_cursor(
    cursor: Cursor, boots: Sequence[StoredBoot], has_evicted_match: Callable[[Cursor], bool]
) -> tuple[Cursor, list[tuple[GapReason, Cursor]]]:
    """Return the cursor from which the reader's next page is read, and the gaps to send first, with their cursors.

    `has_evicted_match(cursor)` says whether an event of the cursor's boot that is after the cursor and matches
    the reader's filter was evicted. The eviction of other events is not a gap.
    """
    gaps = []
    boot_ids = [stored.boot for stored in boots]
    if cursor.boot not in boot_ids:
        cursor = resolve_cursor(START, boots)
        gaps.append((GapReason.RESTARTED, cursor))
    for index in range(boot_ids.index(cursor.boot), len(boots)):
        stored = boots[index]
        if has_evicted_match(cursor):
            cursor = Cursor(stored.boot, stored.evicted_position)
            gaps.append((GapReason.EVICTED, cursor))
        has_unread_events = max(cursor.position, stored.evicted_position) < stored.last_position
        if has_unread_events or index == len(boots) - 1:
            break
        # A cursor beyond the stored range proves that the boot published events that are not stored.
        is_tail_lost = not stored.is_complete or cursor.position > stored.last_position
        cursor = Cursor(boot_ids[index + 1], 0)
        if is_tail_lost:
            gaps.append((GapReason.RESTARTED, cursor))
    return cursor, gaps
